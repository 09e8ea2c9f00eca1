"""What this machine is, and the state that it is in while being timed."""

import os
import platform
import re
from pathlib import Path
from typing import Any

from edgekit.device_profiles.targets import host_platform

_THROTTLE_FLAGS = ("under-voltage", "frequency capped", "throttled", "at the soft temperature limit")


def _text(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace").strip("\0\n ")
    except OSError:
        return ""


def cpu_name() -> str:
    named = re.search(r"^model name\s*: (.+)", _text("/proc/cpuinfo"), re.MULTILINE)
    return _text("/proc/device-tree/model") or (named and named[1]) or platform.processor() or platform.machine()


def key() -> str:
    """Machines with the same key rank the engines alike."""
    return f"{host_platform()} {cpu_name()}"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def peak_memory() -> int | None:
    """Of this process, in bytes. Linux's rusage would include the parent's."""
    if found := re.search(r"VmHWM:\s*(\d+) kB", _text("/proc/self/status")):
        return 1024 * int(found[1])
    if platform.system() == "Darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None


def state() -> dict[str, Any]:
    """None stands for what this system does not tell."""
    temperature = _text("/sys/class/thermal/thermal_zone0/temp")
    flags = _text("/sys/devices/platform/soc/soc:firmware/get_throttled")
    throttling = None
    if flags:  # a Raspberry Pi: the low bits are now, those from 16 on are since boot
        bits = int(flags, 16)
        now = [name for i, name in enumerate(_THROTTLE_FLAGS) if bits >> i & 1]
        throttling = now + [f"earlier {name}" for i, name in enumerate(_THROTTLE_FLAGS) if bits >> (16 + i) & 1]
    return {
        "cpu": cpu_name(),
        "cores": cores(),
        "governor": _text("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor") or None,
        "temperature_c": int(temperature) / 1000 if temperature.lstrip("-").isdigit() else None,
        "throttling": throttling,
    }
