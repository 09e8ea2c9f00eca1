"""The self-test of a microcontroller's C: synthetic samples, and this machine's answers to them."""

import numpy as np

from edgekit.convert.emit.syntax import literals, render
from edgekit.edge_runtime.model import Model

_STORED_VALUES = 1024
_MULTIPLIER, _INCREMENT = 1664525, 1013904223


def _from_seed(model: Model, seed: int) -> np.ndarray:
    """What self_test.c does where samples are too large to store."""
    context, state = model.runner.context(), seed
    for view in context.ends[0][0]:
        steps = np.empty(view.size, int)
        for i in range(view.size):
            state = (state * _MULTIPLIER + _INCREMENT) % 2**32
            steps[i] = (state >> 24) - 128
        view[...] = (steps if view.dtype == np.int8 else steps / 128).reshape(view.shape)
    context.from_network()
    return context.y.copy()


def self_test_file(model: Model, samples: np.ndarray) -> str:
    program = model.runner.program
    seeded = model.schema.size > _STORED_VALUES and program.members == 1 and bool(program.networks)
    samples = samples[: 0 if seeded else min(8, max(1, _STORED_VALUES // model.schema.size))]
    expected = np.array([_from_seed(model, 0)]) if seeded else model.runner.run(samples)[0]
    return render(
        "self_test.c",
        samples=list(map(literals, samples)),
        expected=list(map(literals, expected)),
        inputs=[(view.size, view.dtype == np.int8) for view in model.runner.context().ends[0][0]] if seeded else [],
        multiplier=_MULTIPLIER,
        increment=_INCREMENT,
        tolerance=1e-4 * float(np.abs(expected).max()),
    )
