"""The verifier refuses what no back end could run, and the printer shows a graph node by node."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.preprocessing import StandardScaler

from edgekit.ir import ops, printer
from edgekit.ir.graph import Builder, Graph
from edgekit.ir.tensor import Quantization, Tensor, Weights
from edgekit.ir.verify import InvalidGraph
from tests.helpers import lowered


def int8(shape, scale=0.1):
    return Tensor("t", shape, "int8", Quantization(scale))


def dense(inputs, outputs, dtype=float):
    scales = None if dtype is float else np.ones(outputs)
    return ops.Conv(Weights(np.ones((1, 1, inputs, outputs), dtype), scales), np.zeros(outputs))


FLOATS = Tensor("x", (4,))


@pytest.mark.parametrize(
    ("x", "op", "y", "fault"),
    [
        (FLOATS, dense(5, 3), Tensor("y", (3,)), "weights do not fit the channels"),
        (FLOATS, dense(4, 3, np.int8), int8((3,)), "differ in type"),
        (int8((4,)), dense(4, 3), int8((3,)), "int8 values need int8 weights"),
        (int8((4,)), ops.Reshape(), int8((2, 2), 0.2), "cannot change the scale"),
        (FLOATS, ops.Reshape(), Tensor("y", (5,)), "its output's size"),
        (FLOATS, ops.Cast(), Tensor("y", (4,), "int8"), "have a quantization"),
        (FLOATS, ops.Activation("rsqrt"), Tensor("y", (4,)), "no rsqrt for float32"),
        (FLOATS, ops.Merge("add"), Tensor("y", (4,)), "two inputs"),
        (FLOATS, ops.Activation("relu"), FLOATS, "exists already"),
    ],
)
def test_a_node_that_does_not_fit_its_tensors_is_named(x, op, y, fault):
    with pytest.raises(InvalidGraph, match=f"node 0, {type(op).__name__} 'mine': .*{fault}"):
        Graph((x,), (y,), (ops.Node(op, (x,), (y,), "'mine'"),))


def test_a_pass_cannot_return_a_broken_graph():
    builder = Builder([FLOATS])
    graph = builder.graph([builder.add(ops.Softmax(), [builder.add(dense(4, 3), [FLOATS], (3,))])])
    with pytest.raises(InvalidGraph, match="nothing before it makes"):
        replace(graph, nodes=graph.nodes[::-1])
    with pytest.raises(InvalidGraph, match="one of the graph's outputs"):
        replace(graph, nodes=graph.nodes[:1])
    with pytest.raises(InvalidGraph, match="do not fit the channels"):
        graph.with_ops(lambda node: dense(4, 2))


def test_a_hybrid_is_one_graph_and_the_manual_shows_it_as_it_is(keras, rng, pytestconfig):
    k, x = keras.layers, rng.normal(size=(60, 30, 10)).astype(np.float32)
    encoder = keras.Sequential([keras.Input((30, 10)), k.GRU(16, name="gru"), k.Dense(8, "relu", name="embed")])
    forest = RandomForestClassifier(3, max_depth=1, random_state=0).fit(encoder(x), x[:, -1, 0] > 0)
    text = printer.show(lowered(encoder, preprocess=StandardScaler().fit(x[:, 0]), head=forest).graph)
    assert f"```\n{text}\n```" in (pytestconfig.rootpath / "docs/architecture.md").read_text(), text
