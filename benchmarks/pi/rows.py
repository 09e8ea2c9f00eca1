"""The rows of the Pi tables."""

from collections.abc import Mapping
from dataclasses import dataclass

from benchmarks.common import marked
from benchmarks.pi.boards import Board
from benchmarks.pi.counts import Count

_MOST_ABOVE_BEST = 0.1


@dataclass(frozen=True)
class Comparison:
    """edgekit and the best peer by one measure. `needs` is the least ratio of the peer's figure to edgekit's."""

    ours: float
    theirs: float
    peer: str
    needs: float | None

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    @property
    def missed(self) -> bool:
        return self.needs is not None and self.ratio < self.needs

    def figures(self) -> str:
        return f"{self.ours:,.0f} against {self.theirs:,.0f}, {self.peer}"

    def verdict(self) -> str:
        target = f" ({marked(f'{self.needs:g}x', self.missed)})" if self.needs else ""
        return f"{self.ratio:.2f}x{target}"


def _against_best(ours: float, theirs: Mapping[str, float], needs: float | None) -> Comparison:
    peer = min(theirs, key=theirs.__getitem__)
    return Comparison(ours, theirs[peer], peer, needs)


@dataclass(frozen=True)
class Targets:
    instructions: float | None = None
    cycles: float | None = None


@dataclass(frozen=True)
class PiRow:
    work: str
    board: Board
    ours: Count
    peers: Mapping[str, Count]
    targets: Targets

    @property
    def instructions(self) -> Comparison:
        theirs = {name: count.instructions for name, count in self.peers.items()}
        return _against_best(self.ours.instructions, theirs, self.targets.instructions)

    @property
    def cycles(self) -> Comparison:
        theirs = {name: count.cycles for name, count in self.peers.items()}
        return _against_best(self.ours.cycles, theirs, self.targets.cycles)

    @property
    def branches(self) -> Comparison:
        return _against_best(self.ours.branches, {name: count.branches for name, count in self.peers.items()}, None)

    @property
    def missed(self) -> bool:
        return self.instructions.missed or self.cycles.missed

    def cells(self) -> dict[str, str]:
        return {
            "Emulated": f"{self.work}: {self.board.name}",
            "Instructions": self.instructions.figures(),
            "Ratio in instructions": self.instructions.verdict(),
            "Modelled cycles": self.cycles.figures(),
            "Ratio in cycles": self.cycles.verdict(),
        }


@dataclass(frozen=True)
class NetworkRow:
    """It also says which form edgekit chose, and how that compares with those that it passed over."""

    row: PiRow
    chosen: str
    forms: Mapping[str, Count]

    @property
    def best(self) -> str:
        return min(self.forms, key=lambda name: self.forms[name].cycles)

    @property
    def above_best(self) -> float:
        return self.forms[self.chosen].cycles / self.forms[self.best].cycles - 1

    @property
    def chose_badly(self) -> bool:
        return self.above_best > _MOST_ABOVE_BEST

    @property
    def missed(self) -> bool:
        return self.row.missed or self.chose_badly

    def cells(self) -> dict[str, str]:
        gap = f"{self.above_best:.1%} above {self.best} ({marked(f'{_MOST_ABOVE_BEST:.0%}', self.chose_badly)})"
        choice = "the best" if self.best == self.chosen else gap
        return self.row.cells() | {"Chosen form": self.chosen, "Among edgekit's forms": choice}
