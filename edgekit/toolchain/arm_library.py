"""Run a Linux library for Arm, as it ships, on an emulated core."""

import ctypes
import io
from collections.abc import Callable
from typing import Any

import numpy as np

from edgekit.device_profiles.targets import Level
from edgekit.errors import EdgekitError

# The memory map.
_STACK = 0x0200_0000
_REFUSED = 0x0400_0000
_IMPORTS = 0x0600_0000
_RETURN = 0x0700_0000
_CONTEXT = 0x1000_0000
_INPUT = 0x3000_0000
_OUTPUT = 0x5000_0000
_HEAP = 0x6000_0000
_IMAGE = 0x8000_0000

_WIDE, _MIXED = 1, 4  # bits of a mode, as in model.h
_STACK_BYTES = 1 << 23
_PAGE = 1 << 16
_PAINT = b"\xa5"
_PATIENCE_MICROSECONDS = 3_600_000_000
# The oldest core of each level, so that an instruction beyond the level is a fault.
_CORES = {
    ("linux-aarch64", "dotprod"): "UC_CPU_ARM64_MAX",
    ("linux-aarch64", "neon"): "UC_CPU_ARM64_A53",
    ("linux-arm", "neon"): "UC_CPU_ARM_CORTEX_A7",
    ("linux-arm", "vfp"): "UC_CPU_ARM_1176",
}
_MATH: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("exp", "log", "log1p", "sqrt", "floor", "nextafter")},
    "asinh": np.arcsinh,
}


def can_emulate(level: Level) -> bool:
    return (level.platform, level.name) in _CORES


class ArmLibrary:
    """Stands in for the ctypes library of a Runner. This machine does the few calls into the C library for it."""

    def __init__(self, content: bytes, level: Level, context_bytes: int, inputs: int, outputs: int, flags: int) -> None:
        import unicorn
        from unicorn import arm64_const, arm_const

        self._is_64_bit = level.platform.endswith("aarch64")
        self._context_bytes = context_bytes
        self._inputs = inputs
        self._output_bytes = 4 * outputs
        self._flags = flags
        self._constants: Any = arm64_const if self._is_64_bit else arm_const
        architecture = unicorn.UC_ARCH_ARM64 if self._is_64_bit else unicorn.UC_ARCH_ARM
        self._cpu: Any = unicorn.Uc(architecture, unicorn.UC_MODE_ARM)
        self._cpu.ctl_set_cpu_model(getattr(self._constants, _CORES[level.platform, level.name]))
        if not self._is_64_bit:  # the floating-point unit starts switched off
            self._write("C1_C0_2", 0xF << 20)
            self._write("FPEXC", 1 << 30)
        self._mapped: dict[int, int] = {}
        self._imports: list[str] = []
        self._exports: dict[str, int] = {}
        self._load(content)
        self._map(_STACK, _STACK_BYTES)
        self._put(_CONTEXT, _PAINT * context_bytes)
        self._put(_RETURN, bytes(4))
        return_instruction = bytes.fromhex("c0035fd6" if self._is_64_bit else "1eff2fe1")  # ret; bx lr
        self._put(_IMPORTS, return_instruction * (len(self._imports) + 1))
        end = _IMPORTS + 4 * len(self._imports)
        self._cpu.hook_add(unicorn.UC_HOOK_CODE, self._call_import, begin=_IMPORTS, end=end)

    def _load(self, content: bytes) -> None:
        from elftools.elf.elffile import ELFFile

        elf = ELFFile(io.BytesIO(content))
        word = 8 if self._is_64_bit else 4
        segments = list(elf.iter_segments("PT_LOAD"))
        image = bytearray(max(segment["p_vaddr"] + segment["p_memsz"] for segment in segments))
        for segment in segments:
            image[segment["p_vaddr"] : segment["p_vaddr"] + segment["p_filesz"]] = segment.data()
        symbols: Any = elf.get_section_by_name(".dynsym")
        addresses = [_IMAGE]  # symbol 0 stands for the library's own place
        for symbol in list(symbols.iter_symbols())[1:]:
            if symbol["st_shndx"] == "SHN_UNDEF":
                addresses.append(_IMPORTS + 4 * len(self._imports))
                self._imports.append(symbol.name)
            else:
                addresses.append(self._exports.setdefault(symbol.name, _IMAGE + symbol["st_value"]))
        tables: list[Any] = [*elf.iter_sections("SHT_RELA"), *elf.iter_sections("SHT_REL")]
        for entry in (entry for table in tables for entry in table.iter_relocations()):
            place = slice(entry["r_offset"], entry["r_offset"] + word)
            symbol = entry["r_info_sym"]
            stored = 0 if symbol else int.from_bytes(image[place], "little")
            addend = entry["r_addend"] if entry.is_RELA() else stored
            image[place] = (addresses[symbol] + addend).to_bytes(word, "little")
        self._put(_IMAGE, bytes(image))

    def _map(self, address: int, size: int) -> None:
        mapped = self._mapped.get(address, 0)
        needed = size + -size % _PAGE
        if needed > mapped:
            self._cpu.mem_map(address + mapped, needed - mapped)
            self._mapped[address] = needed

    def _put(self, address: int, content: bytes) -> None:
        self._map(address, len(content))
        self._cpu.mem_write(address, content)

    def _register(self, name: str | int) -> int:
        """A number is that argument's."""
        if isinstance(name, int):
            name = f"{'X' if self._is_64_bit else 'R'}{name}"
        return getattr(self._constants, f"UC_{'ARM64' if self._is_64_bit else 'ARM'}_REG_{name}")

    def _read(self, name: str | int) -> int:
        return self._cpu.reg_read(self._register(name))

    def _write(self, name: str | int, value: int) -> None:
        self._cpu.reg_write(self._register(name), value)

    def _call_import(self, _: Any, address: int, *__: Any) -> None:
        name = self._imports[(address - _IMPORTS) // 4]
        if name in ("memcpy", "memmove"):
            self._cpu.mem_write(self._read(0), bytes(self._cpu.mem_read(self._read(1), self._read(2))))
        elif name == "memset":
            self._cpu.mem_write(self._read(0), bytes([self._read(1) & 255]) * self._read(2))
        elif name == "calloc":  # one block at a time
            self._put(_HEAP, bytes(self._read(0) * self._read(1)))
            self._write(0, _HEAP)
        elif name.removesuffix("f") in _MATH:
            function: Any = _MATH[name.removesuffix("f")]
            letter, real, bits = ("S", "f4", "u4") if name.endswith("f") else ("D", "f8", "u8")
            arguments = np.array([self._read(f"{letter}{i}") for i in range(function.nin)], bits).view(real)
            with np.errstate(all="ignore"):
                self._write(f"{letter}0", int(function(*arguments).view(bits)))
        elif name != "free":
            raise EdgekitError(f"the library calls {name}, which the emulated core lacks")

    def _call(self, name: str, *arguments: int) -> int:
        import unicorn

        in_registers = 8 if self._is_64_bit else 4
        top = _STACK + _STACK_BYTES - 64
        for i, value in enumerate(arguments[:in_registers]):
            self._write(i, value)
        self._cpu.mem_write(top, np.array(arguments[in_registers:], "<u4").tobytes())
        self._write("SP", top)
        self._write("LR", _RETURN)
        try:
            self._cpu.emu_start(self._exports[name], _RETURN, timeout=_PATIENCE_MICROSECONDS)
        except unicorn.UcError as error:
            raise EdgekitError(f"the emulated core faulted at {self._read('PC'):#x}: {error}") from None
        if self._read("PC") != _RETURN:
            raise EdgekitError("the emulated core did not finish in an hour")
        return self._read(0) & 0xFFFFFFFF

    def _fetch(self, address: int, to: ctypes.c_void_p, size: int) -> None:
        ctypes.memmove(to, bytes(self._cpu.mem_read(address, size)), size)

    def ek_batch(self, _: Any, x: Any, mode: int, count: ctypes.c_size_t, y: Any, refused: Any) -> None:
        rows = count.value
        if not rows:
            return
        values = self._inputs + self._flags if mode & _MIXED else self._inputs
        row_bytes = values * (8 if mode & _WIDE else 4)
        self._put(_INPUT, ctypes.string_at(x, rows * row_bytes))
        self._map(_OUTPUT, rows * self._output_bytes)
        self._map(_REFUSED, rows)
        self._call("ek_batch", _CONTEXT, _INPUT, mode, rows, _OUTPUT, _REFUSED)
        self._fetch(_OUTPUT, y, rows * self._output_bytes)
        self._fetch(_REFUSED, refused, rows)

    def ek_step(self, context: Any, step: int, x: bytes | None, mode: int, y: Any) -> int:
        """The caller reads and writes the context between steps, and keeps its outputs right behind it."""
        size = self._context_bytes + self._output_bytes
        self._put(_CONTEXT, ctypes.string_at(context, size))
        self._put(_INPUT, x or bytes(4))
        status = self._call("ek_step", _CONTEXT, step, _INPUT, mode, _CONTEXT + self._context_bytes)
        self._fetch(_CONTEXT, context, size)
        return status

    def ek_outside(self, x: Any, count: ctypes.c_size_t, limits: Any) -> int:
        self._put(_INPUT, ctypes.string_at(x, 4 * count.value))
        self._put(_OUTPUT, bytes(limits))
        return self._call("ek_outside", _INPUT, count.value, _OUTPUT)
