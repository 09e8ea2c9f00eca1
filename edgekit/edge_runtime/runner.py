"""Call a compiled program on flat rows, with one context per thread."""

import ctypes
import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from edgekit.edge_runtime import litert
from edgekit.formats.program import Engine, Program, Slot, Tflite
from edgekit.inputs.schema import join, rule_holds

_MIN_ROWS_PER_THREAD = 64
_PICTURES_AT_ONCE = 32
WIDE, EARLY, MIXED = 1, 2, 4  # the bits of a mode, as in model.h


def _pointer(array: np.ndarray) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


class Runner:
    """With no `engine` the networks are skipped, which leaves the preprocessing and its input checks."""

    def __init__(
        self,
        program: Program,
        engine: Engine | None,
        library: Any,
        level: str,
        read: Callable[[str], bytes],
        outputs: int,
        threads: int = 1,
        bind: Callable[..., Callable[[], None]] = litert.bind,
    ) -> None:
        self.program, self.engine, self.outputs, self.threads = program, engine, outputs, threads
        self.library, self.level, self.bind, self._read = library, level, bind, read
        files = [network.tflite for network in program.networks if engine == "litert"]
        self.tflites = [(tflite, read(tflite.path)) for tflite in files if tflite]
        self._local = threading.local()

    def on(self, engine: Engine | None) -> "Runner":
        """The same library with another engine."""
        if engine == self.engine:
            return self
        return Runner(self.program, engine, self.library, self.level, self._read, self.outputs)

    def context(self) -> "Context":
        """The calling thread's."""
        if not hasattr(self._local, "context"):
            self._local.context = Context(self)
        return self._local.context

    def mode(self, dtype: np.dtype[Any], early: bool = False) -> int:
        return (WIDE if dtype == np.float64 else 0) | (EARLY if early and self.program.stops_early else 0)

    def _typed(self, rows: np.ndarray, early: bool, narrow: np.ndarray | None) -> tuple[np.ndarray, int]:
        """The rows as the library takes them, and the mode that says how."""
        if not self.program.takes_float64 or rows.dtype == np.uint8:
            with np.errstate(over="ignore"):
                rows = rows.astype(np.float32, copy=False)
        holds = [] if narrow is None else [rule_holds(rule, narrow) for rule in self.program.type_rules]
        if any(held != (rows.dtype == np.float32) for held in holds):
            rows = np.hstack([rows, np.tile(np.array(holds, np.float64), (len(rows), 1))])
            return np.ascontiguousarray(rows), self.mode(rows.dtype, early) | MIXED
        return np.ascontiguousarray(rows), self.mode(rows.dtype, early)

    def run(
        self, rows: np.ndarray, early: bool = False, narrow: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The outputs of float32, float64 or uint8 rows, and which rows the pipeline refuses.

        With `early`, a vote gives only as many of its votes as decide the class. `narrow` marks the columns that are
        computed in float32, where the rows came from a DataFrame.
        """
        if rows.dtype == np.uint8 and len(rows) > _PICTURES_AT_ONCE:  # as floats, all would take four times the room
            parts = (self.run(rows[i : i + _PICTURES_AT_ONCE], early) for i in range(0, len(rows), _PICTURES_AT_ONCE))
            outputs, refusals = zip(*parts, strict=True)
            return np.concatenate(outputs), np.concatenate(refusals)
        rows, mode = self._typed(rows, early, narrow)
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

    def trace(
        self, rows: np.ndarray, narrow: np.ndarray | None = None, inputs: bool = True
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """The flat inputs and outputs of each network, on rows that the pipeline accepts. The `inputs` may be left
        out, since they can be large."""
        context = self.context()
        seen: list[tuple[list[np.ndarray], list[np.ndarray]]] = [([], []) for _ in context.ends]

        def watch(network: int, end: int) -> None:
            slots = (self.program.networks[network].inputs, self.program.networks[network].outputs)[end]
            pairs = zip(context.ends[network][end], slots, strict=True)
            values = join([(view.astype(np.float32) - slot.zero) * (slot.scale or 1) for view, slot in pairs])
            seen[network][end].append(values if end or inputs else np.empty((1, 0)))

        for i in range(len(rows)):
            row, mode = self._typed(rows[i : i + 1], False, narrow)
            context.stepwise(row.tobytes(), mode, watch)
        return [(np.concatenate(before), np.concatenate(after)) for before, after in seen]


def _guarded(
    invoke: Callable[[], None], tflite: Tflite, inputs: list[np.ndarray], runner: Runner, native: Callable[[], int]
) -> Callable[[], Any]:
    """Beyond its limits a calibrated network would saturate. The native engine steps in, where there is one."""
    outside, has_native = runner.library.ek_outside, runner.program.native
    tests = [
        (_pointer(x), ctypes.c_size_t(x.size), (ctypes.c_float * 2)(*limits))
        for x, limits in zip(inputs, tflite.limits, strict=True)
    ]

    def call() -> Any:
        for test in tests:
            if outside(*test):
                return native() if has_native else 1
        return invoke()

    return call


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
        """The call gives something true where the network has no answer."""
        inputs, outputs = self.ends[index]
        step, pointer = self._step, self.pointer

        def native() -> int:
            return step(pointer, 2 * index + 1, None, 0, None)

        if runner.engine == "native":
            return native
        if runner.engine == "litert":
            tflite, content = runner.tflites[index]
            invoke = runner.bind(tflite, content, inputs, outputs, runner.threads)
            return _guarded(invoke, tflite, inputs, runner, native) if tflite.limits else invoke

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
            if network():
                return True
            if watch:
                watch(i, 1)
        return step(pointer, 2 * len(self._networks), x, mode, y) == 1

    def from_network(self) -> None:
        """Run a lone network on the inputs that are in place, and what follows it."""
        self._networks[0]()
        self._step(self.pointer, 2, None, 0, self._y_pointer)
