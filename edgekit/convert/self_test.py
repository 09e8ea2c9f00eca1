"""The self-tests that a bundle carries: synthetic samples, and the checked build's answers to them."""

from collections.abc import Sequence

import numpy as np

from edgekit.convert.codegen.syntax import literals, render
from edgekit.convert.source import Source
from edgekit.convert.synthetic import synthetic_samples, typical_samples
from edgekit.edge_runtime import self_test
from edgekit.edge_runtime.model import Model
from edgekit.edge_runtime.runner import Runner
from edgekit.formats.program import SelfTest
from edgekit.ir.pipeline import Pipeline

_STORED_VALUES = 1024  # in a board's flash
_LOADED_VALUES, _LOADED_WORK = 4096, 10**7  # of the test that each `load` runs
_MOST_SAMPLES = 8
_EXACT, _QUANTIZED = 1e-4, 1e-2  # of an output's size: math libraries differ, which can tip a rounding to integers
_MULTIPLIER, _INCREMENT = 1664525, 1013904223


def answerable_samples(source: Source, runners: Sequence[Runner]) -> np.ndarray:
    """Synthetic float32 samples that every runner answers. For a calibrated form they keep near the data's middle."""
    pipeline = source.pipeline
    count = int(np.clip(10**9 // pipeline.work, 2, 256))

    def answered(samples: np.ndarray) -> np.ndarray:
        samples = samples.astype(np.float32)
        return samples[~np.any([runner.run(samples)[1] for runner in runners], axis=0)]

    samples = answered(synthetic_samples(pipeline)[:count])
    for reach in (0.4, 0.1, 0):
        if 4 * len(samples) < count and not source.synthetic:
            samples = answered(typical_samples(source.data.check, pipeline.schema.channels, count, reach))
    return samples


def _tolerances(expected: np.ndarray, classifier: bool, share: float) -> np.ndarray:
    sizes = np.abs(expected).max(axis=None if classifier else 0)
    return np.broadcast_to(share * sizes + 1e-6 * np.abs(expected).max() + 1e-30, expected.shape)


def for_load(
    pipeline: Pipeline, runners: Sequence[Runner], samples: np.ndarray, exact: bool
) -> tuple[SelfTest, bytes] | None:
    """The first runner's results, on samples on which all the others agree. None if there is no such sample."""
    size, channels = pipeline.schema.size, pipeline.schema.channels
    count = int(np.clip(_LOADED_WORK // pipeline.work, 1, _MOST_SAMPLES))
    stored = samples[: 2 * count, : max(_LOADED_VALUES // channels, 1) * channels]
    stored = stored[
        ~runners[0].run(np.array([np.resize(row, size) for row in stored], np.float32).reshape(-1, size))[1]
    ]
    if not len(stored):
        return None
    expected, *others = (self_test.results(runner, stored, size) for runner in runners)
    allowed = _tolerances(expected, bool(pipeline.task.classes), _EXACT if exact else _QUANTIZED)
    steady = np.ones(len(stored), bool)
    for found in others:  # a sample may lie on a tree's threshold, where another rounding takes another leaf
        steady &= (np.abs(found - expected) <= allowed / 2).all(axis=1) if found.shape == expected.shape else False
    if not len(chosen := np.flatnonzero(steady)[:count]):
        return None
    content = b"".join(part[chosen].astype("<f4").tobytes() for part in (stored, expected, allowed))
    return SelfTest(len(chosen), stored.shape[1]), content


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


def _with_gaps(model: Model, samples: np.ndarray) -> np.ndarray:
    """Copies that have, among them, a NaN in each column that allows one. Some boards' arithmetic loses it."""
    channels = model.schema.channels
    if not len(samples):
        return samples[:0]
    trials = np.tile(samples[0], (channels, 1))
    trials[np.arange(channels), np.arange(channels)] = np.nan
    columns, copies = np.flatnonzero(~model.runner.run(trials)[1]), samples.copy()
    copies[np.arange(len(columns)) % len(copies), columns] = np.nan
    return copies[: len(columns)][~model.runner.run(copies[: len(columns)])[1]]


def for_board(model: Model, samples: np.ndarray, prefix: str) -> str:
    """The text of self_test.c."""
    program = model.runner.program
    samples = samples[: int(np.clip(_STORED_VALUES // model.schema.size, 2, _MOST_SAMPLES)) // 2]
    gaps = _with_gaps(model, samples)
    too_large = model.schema.size > _STORED_VALUES
    seeded = (too_large or not len(samples)) and not len(gaps) and program.members == 1 and bool(program.networks)
    samples = samples[:0] if seeded else gaps if too_large and len(gaps) else np.concatenate([samples, gaps])
    expected = np.array([_from_seed(model, 0)]) if seeded else model.runner.run(samples)[0]
    return render(
        "self_test.c",
        name=prefix,
        NAME=prefix.upper(),
        samples=list(map(literals, samples)),
        expected=list(map(literals, expected)),
        inputs=[(view.size, view.dtype == np.int8) for view in model.runner.context().ends[0][0]] if seeded else [],
        multiplier=_MULTIPLIER,
        increment=_INCREMENT,
        tolerances=literals(_tolerances(expected, bool(model.task.classes), _EXACT)[0].astype(np.float32)),
    )
