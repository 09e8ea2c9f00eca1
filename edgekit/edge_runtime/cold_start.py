"""Measure a bundle's first answer in a new process."""

import json
from pathlib import Path

import numpy as np

from edgekit import child
from edgekit.errors import EdgekitError

_TRIES = 3
# It reads the clock itself, since nothing of edgekit or NumPy may be imported before that starts. The standard library
# goes first, since searching the parent's other folders would add to the time of every import.
_PROGRAM = """
import os, sys, time
stdlib = os.path.dirname(os.__file__)
sys.path.sort(key=lambda folder: folder not in (stdlib, os.path.join(stdlib, "lib-dynload")))
start = time.perf_counter()
import edgekit, numpy
model = edgekit.load(sys.argv[1], sys.argv[2])
model.runner.run(numpy.frombuffer(sys.stdin.buffer.read(), numpy.float32)[None])
seconds = time.perf_counter() - start
import json, edgekit.edge_runtime.machine
print(json.dumps([seconds, edgekit.edge_runtime.machine.peak_memory()]))
"""


def measure(bundle: Path, engine: str, row: np.ndarray) -> dict[str, float | None]:
    """The time from before `import edgekit` to the answer, and the peak memory, of the fastest try."""
    tries = []
    for _ in range(_TRIES):
        done = child.run("-c", _PROGRAM, bundle, engine, stdin=row.tobytes())
        if done.returncode:
            cause = done.stderr.decode(errors="replace")[-300:]
            raise EdgekitError(f"{bundle} does not start in a new process: {cause}")
        tries.append(json.loads(done.stdout))
    seconds, memory = min(tries)
    return {"cold_start_ms": 1000 * seconds, "peak_memory_bytes": memory}
