"""Start TensorFlow and LiteRT quickly, and keep their chatter off the terminal."""

import contextlib
import functools
import gc
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """Discard what is written to file descriptor 2, which C++ code does whatever the log level."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as sink:
            os.dup2(sink.fileno(), 2)
        yield
    finally:
        sys.stderr.flush()
        os.dup2(saved, 2)
        os.close(saved)


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """Importing TensorFlow makes many lasting objects, which the garbage collector would search again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # these two move them to the oldest generation, without a search
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


@functools.cache
def import_keras() -> Any:
    """Keras 3 on TensorFlow, started in silence."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with muted(), without_collection():
        import keras
        import tensorflow as tf

        tf.config.list_physical_devices()  # the probe for CUDA logs an error on machines without it
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)
    return keras
