"""Load device profiles: the built-in ones by name, and a user's own by path."""

import difflib
import tomllib
from dataclasses import replace
from pathlib import Path

from edgekit.device_profiles.targets import LEVELS, Level, host_has, host_platform, levels_of
from edgekit.errors import EdgekitError, listing
from edgekit.formats.bundle import Device
from edgekit.formats.records import parse

_FOLDER = Path(__file__).parent
CYCLES_PER_INSTRUCTION = 1.5


def _read(path: Path) -> Device:
    try:
        fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        device = parse(Device, {"name": path.stem} | {key.lower(): value for key, value in fields.items()})
    except ValueError as error:
        raise EdgekitError(f"{path} is not a device profile: {error}") from None
    target = device.target.strip().lower()
    if target == "host":
        return replace(device, target=host_platform())
    if target not in (targets := dict.fromkeys(level.platform for level in LEVELS)):
        raise EdgekitError(f"{path}: target {device.target!r} is not one of {listing(targets)}")
    needed = ["mhz", "ram_bytes", "flash_bytes" if levels_of(target)[0].microcontroller else "macs_per_cycle"]
    if lacking := [name for name in needed if not (getattr(device, name) or 0) > 0]:
        raise EdgekitError(f"{path} needs {listing(lacking)}, above zero")
    return replace(device, target=target)


def built_in() -> list[Device]:
    """The host, then computers, then microcontrollers."""
    devices = map(_read, _FOLDER.glob("*.toml"))
    return sorted(devices, key=lambda d: (d.name != "host", d.flash_bytes is not None, d.name))


def load_device(name: str) -> Device:
    if name.lower().endswith(".toml"):
        if not Path(name).is_file():
            raise EdgekitError(f"the device profile {name} does not exist")
        return _read(Path(name))
    devices = {device.name: device for device in built_in()}
    if name.lower() not in devices:
        near = difflib.get_close_matches(name.lower(), devices, n=1, cutoff=0.4)
        hint = f"; did you mean {near[0]!r}?" if near else "."
        raise EdgekitError(f"there is no device {name!r}{hint} See `edgekit devices`")
    return devices[name.lower()]


def levels_for(device: Device) -> list[Level]:
    """AVX-512 code goes only into bundles whose converting machine could check it."""
    return [level for level in levels_of(device.target) if level.name != "avx512" or host_has(level.needs)]


def is_microcontroller(device: Device) -> bool:
    return levels_for(device)[0].microcontroller


def from_instructions(device: Device, instructions: int) -> float:
    """An estimate in microseconds, which leaves out wait states and caches."""
    return instructions * CYCLES_PER_INSTRUCTION / (device.mhz or 1)
