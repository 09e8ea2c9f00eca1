"""The Raspberry Pis, as the emulator, the cycle model and the guest's libraries each know them."""

from dataclasses import dataclass

_ARMV8_0 = ("fp", "asimd", "evtstrm", "crc32", "cpuid")
_ARMV8_2 = (*_ARMV8_0, "atomics", "fphp", "asimdhp", "asimdrdm", "lrcpc", "dcpop", "asimddp")


@dataclass(frozen=True)
class Board:
    name: str
    device: str  # for `convert`
    qemu_core: str
    llvm_core: str
    part_number: int
    features: tuple[str, ...]

    def cpuinfo(self, processors: int) -> str:
        """The text of /proc/cpuinfo, from which LiteRT and onnxruntime pick the kernels for this core."""
        fields = {
            "Features": " ".join(self.features),
            "CPU implementer": "0x41",
            "CPU architecture": "8",
            "CPU part": hex(self.part_number),
        }
        core = "".join(f"{name}\t: {value}\n" for name, value in fields.items())
        return "".join(f"processor\t: {index}\n{core}\n" for index in range(processors))


PI_3 = Board("Pi 3", "rpi3", "cortex-a53", "cortex-a53", 0xD03, _ARMV8_0)
PI_4 = Board("Pi 4", "rpi4", "cortex-a72", "cortex-a72", 0xD08, _ARMV8_0)
# LLVM gives the A76 the pipelines of an A57. The Neoverse N1 is the A76's server version, and has a model of its own.
PI_5 = Board("Pi 5", "rpi5", "cortex-a76", "neoverse-n1", 0xD0B, _ARMV8_2)
BOARDS = (PI_3, PI_4, PI_5)
