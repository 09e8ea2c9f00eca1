"""The platforms that edgekit compiles for, the CPU levels of each, and what this machine can run."""

import platform
import sys
from dataclasses import dataclass

from edgekit.errors import EdgekitError

_MACHINE_NAMES = {"amd64": "x86_64", "arm64": "aarch64", "armv6l": "arm", "armv7l": "arm", "armv8l": "arm"}


@dataclass(frozen=True)
class Level:
    platform: str
    name: str
    triple: str
    cpu: str
    needs: tuple[str, ...] = ()  # CPU features, by NumPy's names
    microcontroller: bool = False
    has_fpu: bool = True

    @property
    def is_arm_computer(self) -> bool:
        return self.platform.endswith(("-aarch64", "-arm"))


def _x86(name: str, triple: str) -> tuple[Level, ...]:
    cpu = "x86_64+avx2+fma+popcnt"
    needs = ("AVX2", "FMA3", "POPCNT")
    avx512 = ("AVX512BW", "AVX512VL", "AVX512VNNI", "AVX512VBMI")
    return (
        Level(name, "avx512", triple, "+".join([cpu, *map(str.lower, avx512)]), needs + avx512),
        Level(name, "avx2", triple, cpu, needs),
        Level(name, "sse2", triple, "x86_64"),
    )


LEVELS: tuple[Level, ...] = (  # within a platform, best first
    *_x86("linux-x86_64", "x86_64-linux-gnu.2.17"),
    *_x86("darwin-x86_64", "x86_64-macos"),
    *_x86("win32-x86_64", "x86_64-windows-gnu"),
    Level("linux-aarch64", "dotprod", "aarch64-linux-gnu.2.17", "generic+dotprod", ("ASIMDDP",)),
    Level("linux-aarch64", "neon", "aarch64-linux-gnu.2.17", "generic"),
    Level("darwin-aarch64", "neon", "aarch64-macos", "apple_m1"),
    Level("linux-arm", "neon", "arm-linux-gnueabihf.2.17", "cortex_a7", ("NEON_VFPV4",)),
    Level("linux-arm", "vfp", "arm-linux-gnueabihf.2.17", "arm1176jzf_s"),
    *(
        Level(name, name, triple, cpu, microcontroller=True, has_fpu=has_fpu)
        for name, triple, cpu, has_fpu in [
            ("cortex-m0plus", "thumb-freestanding-eabi", "cortex_m0plus", False),
            ("cortex-m4f", "thumb-freestanding-eabihf", "cortex_m4+vfp4d16sp", True),
            ("cortex-m33", "thumb-freestanding-eabihf", "cortex_m33+dsp+fp_armv8d16sp", True),
            ("cortex-m7", "thumb-freestanding-eabihf", "cortex_m7+fp_armv8d16", True),
            ("rv32imc", "riscv32-freestanding-none", "generic_rv32+m+c", False),
            ("xtensa", "", "", True),  # clang cannot compile for it, nor Unicorn run it
        ]
    ),
)


def host_platform() -> str:
    machine = platform.machine().lower()
    machine = _MACHINE_NAMES.get(machine, machine)
    if machine == "aarch64" and sys.maxsize < 2**32:  # 32-bit Raspberry Pi OS boots a 64-bit kernel
        machine = "arm"
    return f"{sys.platform}-{machine}"


def levels_of(name: str) -> list[Level]:
    levels = [level for level in LEVELS if level.platform == name]
    if not levels:
        raise EdgekitError(f"edgekit cannot compile for {name}")
    return levels


def host_has(needs: tuple[str, ...]) -> bool:
    """NumPy has already asked the CPU, and the system, which vector registers may be used."""
    from numpy._core._multiarray_umath import __cpu_features__ as features

    return all(features.get(feature) for feature in needs)


def stand_in(level: Level) -> Level:
    """The level itself or, where that cannot be compiled for, a similar core to measure in its place."""
    return level if level.triple else levels_of("cortex-m4f")[0]
