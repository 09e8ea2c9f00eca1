"""Check a library against the answers that its bundle carries."""

import numpy as np

from edgekit.edge_runtime.runner import Runner
from edgekit.formats.program import SelfTest

_WATCHED = 64  # values of a network's input


def results(runner: Runner, stored: np.ndarray, size: int) -> np.ndarray:
    """What the library alone makes of each sample: its outputs and, if LiteRT runs the networks, what it gives them."""
    samples = np.array([np.resize(sample, size) for sample in stored], np.float32)
    alone = runner.on("native" if runner.program.native else None)
    outputs, refused = alone.run(samples)
    outputs[refused] = np.nan
    if runner.program.native or refused.any():
        return outputs
    return np.hstack([outputs, *(inputs[:, :_WATCHED] for inputs, _ in alone.trace(samples))])


def passes(runner: Runner, test: SelfTest, content: bytes, size: int) -> bool:
    stored, rest = np.split(np.frombuffer(content, "<f4"), [test.samples * test.values])
    expected, allowed = rest.reshape(2, test.samples, -1)
    found = results(runner, stored.reshape(test.samples, -1), size)
    return found.shape == expected.shape and bool((np.abs(found - expected) <= allowed).all())
