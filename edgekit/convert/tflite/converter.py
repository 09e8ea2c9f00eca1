"""Convert networks to .tflite in a child process, so that a crash costs one candidate."""

import contextlib
import json
import pickle
import subprocess
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgekit import child
from edgekit.errors import EdgekitError

_PATIENCE_SECONDS = 1800


@dataclass(frozen=True)
class Job:
    """It goes through the pipe and never to the disk, since the samples are the user's rows."""

    source: Path  # a SavedModel or, for a remedy, a float .tflite file
    target: Path
    samples: Sequence[np.ndarray]
    precision: str
    remedy: str | None = None


class Converter:
    """Jobs run one at a time. The child starts again after a crash."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def start(self) -> subprocess.Popen[bytes]:
        """Call early: the child takes seconds to import TensorFlow."""
        if self._child is None:
            self._child = child.start("-m", "edgekit.convert.tflite.worker", stderr=subprocess.DEVNULL)
        return self._child

    def start_for(self, models: Sequence[Any]) -> None:
        """If any is a Keras model, a file of one or a run folder with one. None is opened."""
        from edgekit.importers.keras import files, is_keras  # which the child itself has no need of
        from edgekit.importers.loading import is_path

        paths = [Path(model) for model in models if is_path(model)]
        if any(map(is_keras, models)) or any(
            p.suffix.lower() in files.SUFFIXES or any(p.glob("*.keras")) for p in paths
        ):
            self.start()

    def close(self) -> None:
        process, self._child = self._child, None
        if process:
            process.kill()
            with contextlib.suppress(OSError, ValueError):  # a job was on its way
                process.communicate()

    def convert(self, job: Job) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The file's input and output tensors, in the source's order."""
        process = self.start()
        assert process.stdin and process.stdout
        watchdog = threading.Timer(_PATIENCE_SECONDS, process.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            pickle.dump(job, process.stdin, protocol=5)
            process.stdin.flush()
            line = process.stdout.readline()
        except (OSError, ValueError):
            line = b""
        finally:
            watchdog.cancel()
        if not line:
            status = process.wait()
            self.close()
            raise EdgekitError(f"the TFLite converter crashed (exit status {status})")
        reply = json.loads(line)
        if "error" in reply:
            raise EdgekitError(reply["error"])
        return tuple(reply["inputs"]), tuple(reply["outputs"])
