"""Run the suites named on the command line, or all, and put their tables into docs/benchmarks.md.

Exits 1 if a target is missed.
"""

import os
import re
import sys
from collections.abc import Callable, Iterator

from benchmarks import images, memory, networks, pipelines, startup, trees
from benchmarks.common import PROJECT, TableRow
from benchmarks.pi import images as pi_images
from benchmarks.pi import networks as pi_networks
from benchmarks.pi import pipelines as pi_pipelines
from benchmarks.pi import tools
from benchmarks.pi import trees as pi_trees
from edgekit.convert.workspace import host_levels

PAGE = PROJECT / "docs" / "benchmarks.md"
Suites = dict[str, Callable[[], Iterator[TableRow]]]
SUITES: Suites = {
    "trees": trees.tuned,
    "networks": networks.tuned,
    "other-trees": trees.untuned,
    "other-networks": networks.untuned,
    "pipelines": pipelines.run,
    "startup": startup.run,
    "memory": memory.run,
} | ({"images": images.run} if "EDGEKIT_DATA" in os.environ else {})
PI_SUITES: Suites = {
    "pi": pi_networks.tuned,
    "pi-other-networks": pi_networks.untuned,
    "pi-trees": pi_trees.run,
    "pi-pipelines": pi_pipelines.run,
} | ({"pi-images": pi_images.run} if "EDGEKIT_DATA" in os.environ else {})


def chosen(names: list[str]) -> Suites:
    """Without names, all that this system can run."""
    known = SUITES | PI_SUITES
    if unknown := [name for name in names if name not in known]:
        sys.exit(f"There is no suite {', '.join(unknown)}; there are {', '.join(known)}")
    wanted = {name: known[name] for name in names or known}
    if wanted.keys() & PI_SUITES and (obstacle := tools.obstacle()):
        if names:
            sys.exit(f"The Raspberry Pi suites cannot run: {obstacle}")
        print(f"Leaving out {', '.join(PI_SUITES)}: {obstacle}", file=sys.stderr)
        return SUITES
    return wanted


missed = False
for suite, run in chosen(sys.argv[1:]).items():
    lines: list[str] = []
    for row in run():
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
