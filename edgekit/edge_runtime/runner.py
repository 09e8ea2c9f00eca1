"""Call a compiled program on flat rows, with one context per thread."""

import ctypes
import math
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.device_profiles.targets import host_has, host_platform
from edgekit.edge_runtime import litert
from edgekit.errors import EdgekitError, listing
from edgekit.formats.bundle import Engine, Library, Program, Slot
from edgekit.formats.schema import join

_MIN_ROWS_PER_THREAD = 64
WIDE, EARLY = 1, 2  # the bits of a mode, as in model.h


def runnable(program: Program) -> list[Library]:
    """The libraries that this machine can execute, best first."""
    return [lib for lib in program.libraries if lib.platform == host_platform() and host_has(lib.needs)]


def _pointer(array: np.ndarray) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


class Runner:
    """With no `engine` the networks are skipped, which leaves the preprocessing and its input checks."""

    def __init__(
        self,
        program: Program,
        engine: Engine | None,
        locate: Callable[[str], Path],
        outputs: int,
        threads: int = 1,
        bind: Callable[..., Callable[[], None]] = litert.bind,
    ) -> None:
        libraries = runnable(program)
        if not libraries:
            built = listing(dict.fromkeys(library.platform for library in program.libraries))
            raise EdgekitError(
                f"this bundle has code for {built}, not for {host_platform()}; convert it again with --device"
            )
        self.program, self.engine, self.outputs, self.threads = program, engine, outputs, threads
        self.level, self.bind = libraries[0].level, bind
        files = [network.tflite for network in program.networks if engine == "litert"]
        self.tflites = [(tflite, locate(tflite.path).read_bytes()) for tflite in files if tflite]
        try:
            self.library = ctypes.CDLL(str(locate(libraries[0].path)))
        except OSError as error:
            raise EdgekitError(f"the bundle's library cannot be loaded: {error}") from None
        self._local = threading.local()

    def context(self) -> "Context":
        """The calling thread's."""
        if not hasattr(self._local, "context"):
            self._local.context = Context(self)
        return self._local.context

    def mode(self, dtype: np.dtype[Any], early: bool = False) -> int:
        return WIDE * bool(dtype == np.float64) | EARLY * bool(early and self.program.voters)

    def run(self, rows: np.ndarray, early: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The outputs of float32 or float64 rows, and which rows the pipeline refuses.

        With `early`, a vote gives only as many of its votes as decide the class.
        """
        rows, mode = np.ascontiguousarray(rows), self.mode(rows.dtype, early)
        y, refused = np.empty((len(rows), self.outputs), np.float32), np.empty(len(rows), bool)
        shares = min(self.threads, len(rows) // _MIN_ROWS_PER_THREAD) if self.engine == "native" else 1
        if shares > 1:
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(shares) as pool:
                list(
                    pool.map(
                        self._run, *(np.array_split(array, shares) for array in (rows, y, refused)), [mode] * shares
                    )
                )
        else:
            self._run(rows, y, refused, mode)
        return y, refused

    def _run(self, rows: np.ndarray, y: np.ndarray, refused: np.ndarray, mode: int) -> None:
        context = self.context()
        if self.engine == "native":
            count = ctypes.c_size_t(len(rows))
            self.library.ek_batch(context.pointer, _pointer(rows), mode, count, _pointer(y), _pointer(refused))
            return
        for i, row in enumerate(rows):
            refused[i] = context.stepwise(row.tobytes(), mode)
            y[i] = context.y

    def trace(self, rows: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """The flat inputs and outputs of each network, on rows that the pipeline accepts."""
        context = self.context()
        seen: list[tuple[list[np.ndarray], list[np.ndarray]]] = [([], []) for _ in context.ends]

        def watch(network: int, end: int) -> None:
            own = self.program.networks[network]
            pairs = zip(context.ends[network][end], (own.inputs, own.outputs)[end], strict=True)
            seen[network][end].append(join([(view.astype(np.float32) - s.zero) * (s.scale or 1) for view, s in pairs]))

        for row in rows:
            context.stepwise(row.tobytes(), self.mode(rows.dtype), watch)
        return [(np.concatenate(inputs), np.concatenate(outputs)) for inputs, outputs in seen]


class Context:
    """One thread's memory, with the outputs of a single sample behind it, and its LiteRT interpreters."""

    def __init__(self, runner: Runner) -> None:
        size = runner.program.context_bytes // 4
        raw = np.zeros(size + runner.outputs + 16, np.float32)
        memory = raw[-raw.ctypes.data % 64 // 4 :]
        self.pointer, self.y = _pointer(memory), memory[size : size + runner.outputs]
        self._y_pointer, self._step = _pointer(self.y), runner.library.ek_step

        def views(slots: tuple[Slot, ...]) -> list[np.ndarray]:
            return [memory[s.offset :].view(s.dtype)[: math.prod(s.shape)].reshape(1, *s.shape) for s in slots]

        self.ends = [(views(network.inputs), views(network.outputs)) for network in runner.program.networks]
        self._networks: list[Callable[[], Any]] = [self._network(runner, i) for i in range(len(self.ends))]

    def _network(self, runner: Runner, index: int) -> Callable[[], Any]:
        inputs, outputs = self.ends[index]
        if runner.engine == "litert":
            return runner.bind(*runner.tflites[index], inputs, outputs, runner.threads)
        if runner.engine == "native":
            return lambda: self._step(self.pointer, 2 * index + 1, None, 0, None)

        def skip() -> None:
            for output in outputs:
                output.fill(0)

        return skip

    def stepwise(self, x: bytes, mode: int, watch: Callable[[int, int], None] | None = None) -> bool:
        """Run one sample into `y`, and tell whether it is refused."""
        step, pointer, y = self._step, self.pointer, self._y_pointer
        for i, network in enumerate(self._networks):
            if status := step(pointer, 2 * i, x, mode, y):
                return status == 1
            if watch:
                watch(i, 0)
            network()
            if watch:
                watch(i, 1)
        return step(pointer, 2 * len(self._networks), x, mode, y) == 1

    def from_network(self) -> None:
        """Run a lone network on the inputs that are in place, and what follows it."""
        self._networks[0]()
        self._step(self.pointer, 2, None, 0, self._y_pointer)
