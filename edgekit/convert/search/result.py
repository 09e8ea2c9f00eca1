"""What came of trying a Spec, and the one rule that picks among results."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from edgekit.convert.codegen.emitter import Code
from edgekit.convert.gate.judge import Verdict
from edgekit.convert.search.spec import Spec
from edgekit.formats.bundle import Candidate
from edgekit.formats.program import Program

Objective = Literal["latency", "size"]
Form = TypeVar("Form")
TIE = 1.1  # costs, or sizes, within this factor count as equal


@dataclass(frozen=True)
class Result:
    spec: Spec
    candidate: Candidate  # what the manifest says of it: its checks, size and cost
    program: Program | None = None  # with a library for this machine, and the .tflite files, in the workspace
    verdict: Verdict | None = None
    code: Code | None = None  # kept only if it passed, since C takes several times the room of the weights
    too_large: bool = False  # it passes the gate, but does not fit its microcontroller

    @property
    def passed(self) -> bool:
        return self.candidate.passed

    @property
    def size(self) -> int:
        return self.candidate.size_bytes or 0

    @property
    def cost(self) -> float:
        return self.candidate.cost or 0

    def having(self, **changes: object) -> "Result":
        return replace(self, candidate=replace(self.candidate, **changes))  # type: ignore[arg-type]


def best(forms: Iterable[Form], cost: Callable[[Form], float], size: Callable[[Form], float]) -> Form | None:
    """Of those that tie with the cheapest, a clearly smaller one wins; of those that also tie in size, the cheapest."""
    tied = list(forms)
    for measure in (cost, size):
        least = min(map(measure, tied), default=0)
        tied = [form for form in tied if measure(form) <= TIE * least]
    return min(tied, key=cost, default=None)


def select(results: Iterable[Result], objective: Objective) -> Result | None:
    """Among those that passed."""
    passed = [result for result in results if result.passed]
    if objective == "size":
        return min(passed, key=lambda result: result.size, default=None)
    return best(passed, lambda result: result.cost, lambda result: result.size)


def bar(results: Iterable[Result], objective: Objective) -> float:
    """The cost or size above which another result could not change what `select` picks."""
    passed = (result for result in results if result.passed)
    return min((TIE * r.cost if objective == "latency" else r.size for r in passed), default=float("inf"))
