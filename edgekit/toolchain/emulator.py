"""Run a bare-metal image on an emulated core, and measure it."""

import ctypes
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.device_profiles.targets import Level, host_platform, levels_of
from edgekit.errors import EdgekitError
from edgekit.toolchain.compiler import BARE_METAL, Compiler

# The memory map. Flash and RAM are where image.ld puts them.
_RETURN = 0x0100_0000
_FLASH = 0x0800_0000
_RAM = 0x2000_0000
_STACK = 0x2100_0000
_CONTEXT = 0x2200_0000
_INPUT = 0x3000_0000
_OUTPUT = 0x3800_0000

_STACK_BYTES = 1 << 18
_SHF_ALLOC = 2
_PAGE = 4096
_PAINT = b"\xa5"
_ARM_CORES = {"cortex-m0plus": "M0", "cortex-m4f": "M4", "cortex-m33": "M33", "cortex-m7": "M7"}
_PATIENCE_MICROSECONDS = 600_000_000


@dataclass(frozen=True)
class Image:
    entry: int
    sections: dict[str, tuple[int, bytes]]  # by name: address and content

    @staticmethod
    def read(path: Path) -> "Image":
        from elftools.elf.elffile import ELFFile

        with path.open("rb") as file:
            elf = ELFFile(file)
            loaded = {s.name: (s["sh_addr"], s.data()) for s in elf.iter_sections() if s["sh_flags"] & _SHF_ALLOC}
            return Image(elf["e_entry"], loaded)

    def size(self, *names: str) -> int:
        return sum(len(self.sections[name][1]) for name in names if name in self.sections)

    @property
    def flash_bytes(self) -> int:
        return self.size(*self.sections.keys() - {".bss"})

    @property
    def static_ram_bytes(self) -> int:
        return self.size(".data", ".bss")


def _new_cpu(level: Level) -> tuple[Any, list[int]]:
    """With its registers for three arguments, the stack, the return address and the program counter."""
    import unicorn
    from unicorn import arm64_const as arm64
    from unicorn import arm_const as arm
    from unicorn import riscv_const as riscv

    if level.name in _ARM_CORES:
        cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
        cpu.ctl_set_cpu_model(getattr(arm, f"UC_CPU_ARM_CORTEX_{_ARM_CORES[level.name]}"))
        return cpu, [getattr(arm, f"UC_ARM_REG_{name}") for name in ("R0", "R1", "R2", "SP", "LR", "PC")]
    if level.platform.endswith("aarch64"):
        cpu = unicorn.Uc(unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM)
        cpu.ctl_set_cpu_model(arm64.UC_CPU_ARM64_MAX)
        return cpu, [getattr(arm64, f"UC_ARM64_REG_{name}") for name in ("X0", "X1", "X2", "SP", "LR", "PC")]
    cpu = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32)
    return cpu, [getattr(riscv, f"UC_RISCV_REG_{name}") for name in ("A0", "A1", "A2", "SP", "RA", "PC")]


class Core:
    """Calls `int entry(context, x, y)`. The context ends at unmapped memory, so an overrun is a fault."""

    def __init__(self, image: Image, level: Level, context_bytes: int, inputs: int, outputs: int) -> None:
        self._image = image
        self._outputs = outputs
        self._is_thumb = level.name in _ARM_CORES
        self._is_arm64 = level.platform.endswith("aarch64")
        self._cpu, self._registers = _new_cpu(level)
        sizes = {_FLASH: image.flash_bytes + 256, _RAM: image.static_ram_bytes + 256, _STACK: _STACK_BYTES}
        sizes |= {_CONTEXT: context_bytes, _INPUT: 4 * inputs, _OUTPUT: 4 * outputs, _RETURN: 4}
        for address, size in sizes.items():
            self._cpu.mem_map(address, size + -size % _PAGE)
        for address, content in image.sections.values():
            if content:
                self._cpu.mem_write(address, content)
        self._context = _CONTEXT + -context_bytes % _PAGE
        self._cpu.mem_write(self._context, _PAINT * context_bytes)
        self._cpu.mem_write(_STACK, _PAINT * _STACK_BYTES)

    def call(self, x: np.ndarray | None = None) -> tuple[int, np.ndarray]:
        import unicorn

        if x is not None:
            self._cpu.mem_write(_INPUT, x.astype("<f4").tobytes())
        return_address = _RETURN | 1 if self._is_thumb else _RETURN  # the low bit keeps the core in Thumb state
        values = (self._context, _INPUT, _OUTPUT, _STACK + _STACK_BYTES, return_address)
        *registers, pc = self._registers
        for register, value in zip(registers, values, strict=True):
            self._cpu.reg_write(register, value)
        try:
            self._cpu.emu_start(self._image.entry, _RETURN, timeout=_PATIENCE_MICROSECONDS)
        except unicorn.UcError as error:
            raise EdgekitError(f"the emulated core faulted at {self._cpu.reg_read(pc):#x}: {error}") from None
        if self._cpu.reg_read(pc) != _RETURN:
            raise EdgekitError("the emulated core did not finish one sample in ten minutes")
        outputs = np.frombuffer(self._cpu.mem_read(_OUTPUT, 4 * self._outputs), "<f4")
        return self._cpu.reg_read(registers[0]), outputs

    def instructions(self, x: np.ndarray, compiler: Compiler) -> int:
        """Of one call, counted by the block."""
        import unicorn
        from unicorn.unicorn_py3.unicorn import uclib

        files = {"count_blocks.c": (BARE_METAL / "count_blocks.c").read_text("utf-8")}
        callback = ctypes.CDLL(str(compiler.library(files, levels_of(host_platform())[-1]))).count_block
        size = self._image.size(".text") + 256
        hook = ctypes.c_size_t()
        blocks = np.zeros((size // 2, 2), np.uint64)  # by address: visits and bytes
        arguments = (ctypes.cast(callback, ctypes.c_void_p), ctypes.c_void_p(blocks.ctypes.data))
        span = (ctypes.c_uint64(_FLASH), ctypes.c_uint64(_FLASH + size - 2))
        if uclib.uc_hook_add(self._cpu._uch, ctypes.byref(hook), unicorn.UC_HOOK_BLOCK, *arguments, *span):
            raise EdgekitError("Unicorn refused the hook that counts instructions")
        try:
            self._cpu.ctl_flush_tb()
            self.call(x)
        finally:
            uclib.uc_hook_del(self._cpu._uch, hook)
            self._cpu.ctl_flush_tb()
        visited = np.flatnonzero(blocks[:, 0]).tolist()
        return sum(int(blocks[at, 0]) * self._count(_FLASH + 2 * at, int(blocks[at, 1])) for at in visited)

    def _count(self, address: int, size: int) -> int:
        """The instructions in a block."""
        if self._is_arm64:
            return size // 4
        halves = iter(np.frombuffer(self._cpu.mem_read(address, size), "<u2").tolist())
        count = 0
        for half in halves:
            count += 1
            is_32_bit = half >> 11 >= 0b11101 if self._is_thumb else half & 3 == 3
            if is_32_bit:
                next(halves, None)
        return count

    @property
    def stack_bytes(self) -> int:
        """The most that any call so far has used."""
        return len(bytes(self._cpu.mem_read(_STACK, _STACK_BYTES)).lstrip(_PAINT))
