"""Leave every network to LiteRT, so that only what surrounds them becomes C."""

from edgekit.ir.ops import External
from edgekit.ir.pipeline import Pipeline


def externalize(pipeline: Pipeline) -> Pipeline:
    return pipeline.with_networks([External(network.inputs, network.outputs) for network in pipeline.networks])
