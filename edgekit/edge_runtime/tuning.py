"""The engine that `profile --tune` found faster on each machine. The manifest itself never changes."""

import json
from pathlib import Path

from edgekit.formats.program import TUNING_FILE


def _recorded(bundle: Path) -> dict[str, str]:
    try:
        return dict(json.loads((bundle / TUNING_FILE).read_bytes()))
    except (OSError, ValueError, TypeError):  # it is only a preference between two checked engines
        return {}


def preferred_engine(bundle: Path) -> str | None:
    if not (recorded := _recorded(bundle)):
        return None
    from edgekit.edge_runtime import machine

    return recorded.get(machine.key())


def record(bundle: Path, engine: str) -> None:
    from edgekit.edge_runtime import machine
    from edgekit.formats.atomic import staged_file

    with staged_file(bundle / TUNING_FILE) as stage:
        stage.write_text(json.dumps(_recorded(bundle) | {machine.key(): engine}, indent=1) + "\n")
