"""What users wait for: a new process, `--help` and `convert`. Each is timed from outside its process."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import skops.io
from sklearn.ensemble import RandomForestClassifier

from benchmarks import trees
from benchmarks.common import Row, cached, measure
from edgekit.train.options import StressOptions
from edgekit.train.stress import recipe as stress
from edgekit.train.stress import simulation

_COMMAND = "import sys; from edgekit.cli import main; main(sys.argv[1:], standalone_mode=False)"
_FIRST_ANSWER = "import sys, edgekit, numpy; edgekit.load(sys.argv[1], 'native')(numpy.zeros((30, 10)))"


def converted(work: str, seconds: float, model: Path, *options: object) -> Row:
    took, memory = measure(_COMMAND, "convert", model, "-o", model.with_suffix(".edgekit"), *options)
    return Row(f"`convert` of {work}", took, f"{memory:,.0f} MB", seconds * 1e6, "the budget", 1)


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        simulation.write_users(folder / "signals", users=1, seconds=3600)
        stress.train(folder / "signals", folder / "stress", StressOptions(epochs=3))
        user = folder / "stress/users/simulated1"
        yield converted("a stress hybrid", 9.2, user)

        scripts = (["import numpy"], [_FIRST_ANSWER, user.with_suffix(".edgekit")], [_COMMAND, "--help"])
        numpy, first, helped = np.median([[measure(*script) for script in scripts] for _ in range(15)], axis=0)
        extra = first - numpy
        yield Row(
            "A new process to its first answer, beyond `import numpy`",
            float(extra[0]),
            f"{extra[1]:.0f} MB",
            50e3,
            "the budget",
            1,
        )
        assert float(extra[1]) < 15, extra
        yield Row("`edgekit --help`", float(helped[0]), "", 0.2e6, "the budget", 1)

        x, y, rows = trees.table(20_000)
        forest = cached("large", lambda: RandomForestClassifier(120, n_jobs=-1, random_state=0).fit(x, y))
        skops.io.dump(forest, folder / "forest.skops")
        np.save(folder / "rows.npy", rows)
        nodes = sum(tree.tree_.node_count for tree in forest.estimators_)
        yield converted(f"a forest of {nodes:,} nodes", 30, folder / "forest.skops", "--data", folder / "rows.npy")
