"""Convert networks to .tflite in a child process, so that a crash costs one candidate."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import edgekit
from edgekit.errors import EdgekitError
from edgekit.formats.bundle import Tflite

_PATIENCE_SECONDS = 1800
# The stages of refining.stages, and the precision that each leaves a file with.
REFINEMENTS = {"equalized": "int8", "rounded": "int8", "mixed": "mixed", "weights": "int8 weights"}


class Converter:
    """Jobs run one at a time. The child starts again after a crash."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[str] | None = None

    def start(self) -> subprocess.Popen[str]:
        """Call early: the child takes seconds to import TensorFlow."""
        if self._child is None:
            search = os.pathsep.join([str(Path(edgekit.__file__).parents[1]), *filter(None, sys.path)])
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "edgekit.convert.tflite_worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                env=os.environ | {"PYTHONPATH": search, "CUDA_VISIBLE_DEVICES": ""},
            )
        return self._child

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.kill()
            child.communicate()

    def convert(self, source: Path, form: str, method: str, calibration: Path, target: Path) -> Tflite:
        """A SavedModel to the precision `method`, or a float .tflite file to that one of the REFINEMENTS."""
        child = self.start()
        assert child.stdin and child.stdout
        job = {"source": source, "method": method, "calibration": calibration, "target": target}
        watchdog = threading.Timer(_PATIENCE_SECONDS, child.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            os.write(child.stdin.fileno(), (json.dumps(job, default=str) + "\n").encode())
            line = child.stdout.readline()
        except (OSError, ValueError):
            line = ""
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
