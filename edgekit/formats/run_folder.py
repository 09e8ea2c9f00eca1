"""The run folder: one trained pipeline in a form that outlives library upgrades, or a group of them."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edgekit.formats.folder import Format
from edgekit.inputs.schema import Schema, Task, Vote
from edgekit.ir.columns import Preprocessing

DATA_FILE = "data.npz"


@dataclass(frozen=True)
class StoredMember:
    """Preprocessing -> network -> head preprocessing -> trees. File names are relative to the folder."""

    preprocessing: Preprocessing | None = None
    network: str | None = None
    head_preprocessing: Preprocessing | None = None
    trees: str | None = None
    name: str = ""  # in a vote


@dataclass(frozen=True)
class StoredPipeline:
    schema: Schema
    task: Task
    members: tuple[StoredMember, ...]
    vote: Vote = field(default_factory=Vote)
    check_data: str = "held-back samples"
    check_groups: int | None = None  # the photographs behind check samples that are images


@dataclass(frozen=True)
class Run:
    recipe: str
    pipeline: StoredPipeline | None = None
    parts: tuple[str, ...] = ()  # run folders inside this one, such as users/NAME


@dataclass(frozen=True)
class Trace:
    """What one member's source computed on the check samples, as flat rows."""

    outputs: np.ndarray
    network_inputs: np.ndarray | None = None  # behind preprocessing
    network_outputs: np.ndarray | None = None


@dataclass(frozen=True)
class CheckData:
    """The data that a conversion is calibrated on and judged by. Samples are raw, flat rows; pixels are bytes."""

    calibration: np.ndarray
    check: np.ndarray
    truth: np.ndarray | None  # class indices, or targets
    traces: tuple[Trace, ...]
    families: np.ndarray | None = None  # finer than the class, such as the kind of attack

    def save(self, path: Path) -> None:
        arrays = {"calibration": self.calibration, "check": self.check, "truth": self.truth, "families": self.families}
        for i, trace in enumerate(self.traces):
            arrays |= {f"{name}_{i}": array for name, array in vars(trace).items()}
        np.savez_compressed(path, allow_pickle=False, **{n: a for n, a in arrays.items() if a is not None})

    @staticmethod
    def load(path: Path, members: int) -> "CheckData":
        with np.load(path) as file:
            traces = tuple(
                Trace(file[f"outputs_{i}"], file.get(f"network_inputs_{i}"), file.get(f"network_outputs_{i}"))
                for i in range(members)
            )
            return CheckData(file["calibration"], file["check"], file.get("truth"), traces, file.get("families"))


RUN = Format("run folder", "run.json", 3, Run)
