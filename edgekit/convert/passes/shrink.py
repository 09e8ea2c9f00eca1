"""Drop trees from the end of each ensemble."""

from dataclasses import replace

from edgekit.ir.ops import Node, Op, Trees
from edgekit.ir.pipeline import Pipeline


def shrink(pipeline: Pipeline, share: float) -> Pipeline:
    def smaller(node: Node) -> Op:
        return Trees(node.op.ensemble.first(share)) if isinstance(node.op, Trees) else node.op

    return replace(pipeline, graph=pipeline.graph.with_ops(smaller))
