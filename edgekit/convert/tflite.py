"""Convert networks to .tflite in a child process, so that a crash costs one candidate."""

import contextlib
import json
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np

import edgekit
from edgekit.errors import EdgekitError
from edgekit.formats.program import Tflite

_PATIENCE_SECONDS = 1800
# The stages of refining.stages, and the precision that each leaves a file with.
REFINEMENTS = {"equalized": "int8", "rounded": "int8", "mixed": "mixed", "weights": "int8 weights"}


class Converter:
    """Jobs run one at a time. The child starts again after a crash."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def start(self) -> subprocess.Popen[bytes]:
        """Call early: the child takes seconds to import TensorFlow."""
        if self._child is None:
            search = os.pathsep.join([str(Path(edgekit.__file__).parents[1]), *filter(None, sys.path)])
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "edgekit.convert.tflite_worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": search, "CUDA_VISIBLE_DEVICES": ""},
            )
        return self._child

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.kill()
            with contextlib.suppress(OSError, ValueError):  # a job was on its way
                child.communicate()

    def convert(self, source: Path, form: str, method: str, samples: list[np.ndarray], target: Path) -> Tflite:
        """A SavedModel to the precision `method`, or a float .tflite file to that one of the REFINEMENTS.

        The samples are the user's rows, so they go through the pipe and never to the disk.
        """
        child = self.start()
        assert child.stdin and child.stdout
        job = {"source": str(source), "method": method, "samples": samples, "target": str(target)}
        watchdog = threading.Timer(_PATIENCE_SECONDS, child.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            pickle.dump(job, child.stdin, protocol=5)
            child.stdin.flush()
            line = child.stdout.readline()
        except (OSError, ValueError):
            line = b""
        finally:
            watchdog.cancel()
        if not line:
            status = child.wait()
            self.close()
            raise EdgekitError(f"the TFLite converter crashed (exit status {status})")
        reply = json.loads(line)
        if "error" in reply:
            raise EdgekitError(reply["error"])
        return Tflite(
            target.name, REFINEMENTS.get(method, method), form, tuple(reply["inputs"]), tuple(reply["outputs"])
        )
