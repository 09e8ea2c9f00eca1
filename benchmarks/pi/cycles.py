"""Model the cycles that traced code takes on a core: the throughput of each hot block by llvm-mca, times its runs.

Every load hits the cache, every branch is predicted, and no instruction waits for another's result.
"""

import re
from collections.abc import Sequence

from benchmarks.pi import tools
from benchmarks.pi.boards import Board
from benchmarks.pi.emulator import Block

_HOT_SHARE, _MOST_HOT_BLOCKS = 0.95, 200
_COLD_CYCLES = 0.5  # for each instruction outside the hot blocks
# Calls, returns and their guards, which llvm-mca cannot model.
_SKIPPED = re.compile(r"(bl|blr\w*|ret\w*|svc|bti|paci\w*|auti\w*)\b")


def _hot(blocks: Sequence[Block]) -> list[Block]:
    """The fewest blocks that make up most of the instructions."""
    hot: list[Block] = []
    lacking = _HOT_SHARE * sum(block.instructions for block in blocks)
    for block in sorted(blocks, key=lambda block: block.instructions, reverse=True)[:_MOST_HOT_BLOCKS]:
        if lacking <= 0:
            break
        hot.append(block)
        lacking -= block.instructions
    return hot


def _assembly(words: Sequence[int]) -> dict[int, str]:
    encoded = "\n".join(" ".join(map(hex, word.to_bytes(4, "little"))) for word in words)
    listing = tools.run(tools.DISASSEMBLER, "--disassemble", "--triple=aarch64", "--mattr=+all", text=encoded)
    lines = [line.strip() for line in listing.splitlines()]
    return dict(zip(words, (line for line in lines if line and not line.startswith((".text", "//"))), strict=True))


def _throughputs(blocks: Sequence[Block], board: Board) -> dict[Block, float]:
    """Cycles for one run of each block. One is left out if the core's model knows none of its instructions."""
    assembly = _assembly(sorted({word for block in blocks for word in block.words}))
    lines = []
    for index, block in enumerate(blocks):
        modelled = [assembly[word] for word in block.words if not _SKIPPED.match(assembly[word])]
        lines += [f"# LLVM-MCA-BEGIN {index}", *(modelled or ["nop"]), "# LLVM-MCA-END"]
    command = [tools.ANALYZER, "--mtriple=aarch64", f"--mcpu={board.llvm_core}", "--iterations=1"]
    command += ["--all-views=false", "--summary-view", "--skip-unsupported-instructions=any"]
    report = tools.run(*command, text="\n".join(lines) + "\n")
    regions = re.findall(r"Code Region - (\d+).*?Block RThroughput: (\S+)", report, re.DOTALL)
    if not regions:
        raise RuntimeError(f"cannot read the report of {tools.ANALYZER}: {report[:500]}")
    return {blocks[int(index)]: float(cycles) for index, cycles in regions}


def modelled_cycles(blocks: Sequence[Block], board: Board) -> float:
    hot = _throughputs(_hot(blocks), board)
    return sum(block.runs * hot.get(block, _COLD_CYCLES * len(block.words)) for block in blocks)
