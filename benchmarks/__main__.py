"""Run the benchmarks named on the command line, or all of them. Exits 1 if a target is missed."""

import sys

from benchmarks import networks, pipelines, trees
from edgekit.report.words import duration

SUITES = {
    "trees": trees.run,
    "large": trees.large_forest,
    "networks": networks.run,
    "hybrid": pipelines.hybrid,
    "flows": pipelines.flows,
}

print("| Work, one thread | edgekit | Fastest peer that passes | Ratio | Target |\n|---|---|---|---|---|")
missed = False
for suite in sys.argv[1:] or SUITES:
    for row in SUITES[suite]():
        missed |= row.ratio < row.needs
        ours, theirs = f"{duration(row.ours)}, {row.variant}", f"{duration(row.theirs)}, {row.peer}"
        target = f"{row.needs:g}x" + ", **missed**" * (row.ratio < row.needs)
        print(f"| {row.work} | {ours} | {theirs} | {row.ratio:.1f}x | {target} |", flush=True)
sys.exit(missed)
