"""The system programs that the Pi suites run. They are never installed from here."""

import re
import shutil
import subprocess
from collections.abc import Mapping

QEMU, DISASSEMBLER, ANALYZER = "qemu-aarch64", "llvm-mc-19", "llvm-mca-19"  # another LLVM has other cycle models
_PACKAGES = {QEMU: "qemu-user", DISASSEMBLER: "llvm-19", ANALYZER: "llvm-19", "apt-get": "apt", "dpkg-deb": "dpkg"}
_NEWEST_QEMU = 8  # 9 dropped the plugin interface that plugin.c is written for


def run(*command: object, text: str = "", environment: Mapping[str, str] | None = None) -> str:
    """What a program prints when it is given `text`. Its warnings are shown only if it fails."""
    done = subprocess.run(list(map(str, command)), input=text, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} ended with status {done.returncode}:\n{done.stderr[-4000:]}")
    return done.stdout


def qemu_version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", run(QEMU, "--version").partition("version")[2])[:2]))


def obstacle() -> str:
    """Why the Pi suites cannot run on this system, or nothing if they can."""
    if missing := [program for program in _PACKAGES if not shutil.which(program)]:
        packages = " ".join(sorted({_PACKAGES[program] for program in missing}))
        return f"cannot find {', '.join(missing)}; on Debian 12, install {packages}"
    if (major := qemu_version()[0]) > _NEWEST_QEMU:
        return f"{QEMU} is version {major}, and the counting plugin needs {_NEWEST_QEMU} or older, as in Debian 12"
    return ""
