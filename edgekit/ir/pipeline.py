"""A whole model: its graph, what it takes and what its outputs mean."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from edgekit.inputs.schema import Schema, Task, TypeRule, Vote
from edgekit.ir import ops
from edgekit.ir.columns import Preprocessing
from edgekit.ir.graph import Builder, Graph
from edgekit.ir.row_types import RowTypes
from edgekit.ir.trees import Ensemble
from edgekit.ir.verify import InvalidGraph

_WORK_OF_A_VALUE, _WORK_OF_A_TREE, _WORK_OF_AN_UNKNOWN_VALUE = 20, 400, 5000  # multiply-adds that take as long


@dataclass(frozen=True)
class Pipeline:
    schema: Schema
    task: Task
    graph: Graph
    row_types: RowTypes | None = None  # of the user's rows; None is float64

    def __post_init__(self) -> None:
        if [x.size for x in self.graph.inputs] != list(map(math.prod, self.schema.shapes)):
            raise InvalidGraph("the graph's inputs do not fit the schema")
        if sum(y.size for y in self.graph.outputs) != self.task.size:
            raise InvalidGraph("the graph's outputs do not fit the task")

    @property
    def vote(self) -> Vote:
        return next((op.rule for op in self.graph.ops_of(ops.Vote)), Vote())

    @functools.cached_property
    def members(self) -> list[Graph]:
        """The part behind each ballot of a vote; without one, the whole graph."""
        last = self.graph.nodes[-1]
        return [self.graph.upstream([x]) for x in last.inputs] if isinstance(last.op, ops.Vote) else [self.graph]

    @property
    def networks(self) -> list[ops.Network | ops.External]:
        return self.graph.networks

    @property
    def ensembles(self) -> list[Ensemble]:
        return [op.ensemble for op in self.graph.ops_of(ops.Trees)]

    @property
    def type_rules(self) -> tuple[TypeRule, ...]:
        return tuple(dict.fromkeys(rule for front in fronts(self.graph) for rule in front.type_rules))

    @functools.cached_property
    def work(self) -> int:
        """Of one sample, roughly, in multiply-adds."""
        return work_of(self.graph) + _WORK_OF_A_VALUE * self.schema.size

    def with_networks(self, networks: Sequence[ops.Network | ops.External]) -> "Pipeline":
        return replace(self, graph=self.graph.with_networks(networks))


def fronts(graph: Graph) -> list[Preprocessing]:
    """The per-column steps that read the caller's sample."""
    columns = ((node.op, node.inputs[0]) for node in graph.nodes if isinstance(node.op, ops.Columns))
    return [op.preprocessing for op, x in columns if x.dtype == "raw"]


def work_of(graph: Graph) -> int:
    """An external network is taken to be large for its input."""
    unknown = sum(x.size for op in graph.ops_of(ops.External) for x in op.inputs)
    trees = sum(len(op.ensemble.roots) for op in graph.ops_of(ops.Trees))
    return graph.multiply_adds + _WORK_OF_AN_UNKNOWN_VALUE * unknown + _WORK_OF_A_TREE * trees


def joined(members: Sequence[Graph], names: Sequence[str], rule: Vote, classes: int) -> tuple[Graph, list[int]]:
    """One graph for a vote, and the order of its members: the cheapest first, so that it can stop soonest."""
    if len(members) == 1:
        return members[0], [0]
    order = sorted(range(len(members)), key=lambda i: work_of(members[i]))
    builder = Builder(members[0].inputs)
    scores = [builder.inline(members[i], builder.inputs)[0] for i in order]
    rule = replace(rule, weights=tuple(rule.weights[i] for i in order if rule.weights))
    builder.name = "votes"
    return builder.graph([builder.add(ops.Vote(rule, tuple(names[i] for i in order)), scores, (classes,))]), order


def around(body: Graph) -> Pipeline:
    """A pipeline of nothing but this network."""
    builder, unchanged = Builder(), ops.Columns(Preprocessing.identity(1).then("to_float32"))
    inputs = [builder.add(unchanged, [builder.input(x.shape)]) for x in body.inputs]
    graph = builder.graph(builder.network(ops.Network(body), inputs))
    schema = Schema(tuple(x.shape for x in body.inputs))
    return Pipeline(schema, Task("values", tuple(y.shape for y in body.outputs)), graph)
