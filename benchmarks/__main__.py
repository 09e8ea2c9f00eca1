"""Run the suites named on the command line, or all, and put their tables into docs/benchmarks.md.

Exits 1 if a target is missed.
"""

import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import arm, images, memory, networks, pipelines, startup, trees
from benchmarks.common import TableRow
from edgekit.convert.workspace import host_levels

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
SUITES: dict[str, Callable[[], Iterator[TableRow]]] = {
    "trees": trees.tuned,
    "networks": networks.tuned,
    "other-trees": trees.untuned,
    "other-networks": networks.untuned,
    "pipelines": pipelines.run,
    "startup": startup.run,
    "memory": memory.run,
    "arm": arm.run,
} | ({"images": images.run} if "EDGEKIT_DATA" in os.environ else {})

missed = False
for suite in sys.argv[1:] or SUITES:
    lines: list[str] = []
    for row in SUITES[suite]():
        cells = row.cells()
        missed |= row.missed
        lines = lines or ["| " + " | ".join(cells) + " |", "|---" * len(cells) + "|"]
        lines.append("| " + " | ".join(cells.values()) + " |")
        print(lines[-1], flush=True)
    page, for_level = PAGE.read_text(), f"<!-- {suite} {host_levels()[0].name} -->"
    marker = for_level if for_level in page else f"<!-- {suite} -->"
    table = "\n".join([marker, *lines, "", ""])
    PAGE.write_text(re.sub(rf"{marker}\n(\|.*\n)*\n", lambda _, table=table: table, page))
sys.exit(missed)
