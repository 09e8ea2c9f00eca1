"""What the emulated Pi runs: it opens each contender in a folder, and calls it between the plugin's two marks."""

import os
import pickle
import sys
from pathlib import Path

import numpy as np

from benchmarks.calls import Call


def answer_and_count(call: Call, inputs: list[np.ndarray]) -> np.ndarray:
    """The first pass gives the answers and warms the contender up. The second is counted."""
    answers = np.array([np.array(call(x)) for x in inputs])
    os.getppid()
    for x in inputs:
        call(x)
    os.getppid()
    return answers


def main(folder: Path) -> None:
    inputs = list(np.load(folder / "inputs.npy"))
    for index, opener in enumerate(pickle.loads((folder / "openers.pickle").read_bytes())):
        np.save(folder / f"answers-{index}.npy", answer_and_count(opener(), inputs))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
