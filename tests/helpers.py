"""Compile a source model without the gate, so that tests make the comparison themselves."""

import numpy as np

from edgekit.convert import importing
from edgekit.convert.emit.program import emit


def lowered(*models, preprocess=None, head=None):
    return importing.lower(importing.originals(models, preprocess, head), None)


def compiled(shop, *models, precision="float32", emitter="packed", levels=(), optimize="-O3", **parts):
    pipeline = lowered(*models, **parts)
    assert not any(graph.obstacle for graph in pipeline.graphs), pipeline.graphs[0].obstacle
    optimize = "-O0" if emitter == "m2cgen" else optimize
    return shop.open(pipeline, shop.build(emit(pipeline, precision, emitter), levels, optimize), "native")


def shaken(model, rng):
    """Fresh layers have zero biases and unit scales, which would hide mistakes in both."""
    for weight in model.weights:
        if len(weight.shape) == 1 or "bias" in weight.name:
            noise = rng.normal(0, 0.2, weight.shape)
            weight.assign(np.asarray(weight) + (np.abs(noise) if "variance" in weight.name else noise))
    return model


def relative_error(found, expected):
    expected = np.asarray(expected)
    assert found.shape == expected.shape
    return np.abs(found - expected).max() / np.ptp(expected)
