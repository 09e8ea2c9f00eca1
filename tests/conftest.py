import os
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from edgekit.cli import main
from edgekit.convert import convert
from edgekit.convert.workspace import Workspace
from edgekit.quiet import import_keras
from edgekit.train.options import StressOptions
from edgekit.train.stress import recipe, simulation


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"a skip fails in CI: {report.longrepr}"
    return report


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("workspace"))


@pytest.fixture
def keras():
    keras = import_keras()
    keras.utils.set_random_seed(0)
    return keras


@pytest.fixture(scope="session")
def cli():
    def invoke(*arguments, status=0, stdin=None):
        result = CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


@pytest.fixture(scope="session")
def stress(tmp_path_factory):
    """A small hybrid, trained on simulated signals and converted."""
    folder = tmp_path_factory.mktemp("stress")
    simulation.write_users(folder / "signals", users=2, seconds=2400)
    metrics, pipelines = recipe.train(folder / "signals", folder / "run", StressOptions(window=8, epochs=2))
    run, table, trained = folder / "run/users/simulated1", folder / "signals/simulated1.csv", pipelines["simulated1"]
    # The gate is tighter than what the tests ask of the winner.
    convert(run, output=folder / "stress.edgekit", max_probability_error=0.002)
    rows = pd.read_csv(table).drop(columns=["timestamp", "label"]).to_numpy()
    return SimpleNamespace(
        run=run,
        table=table,
        metrics=metrics,
        bundle=folder / "stress.edgekit",
        windows=np.stack([rows[i - 8 : i] for i in range(8, len(rows) + 1)]),
        source=lambda x: trained.members[0].trace(x.reshape(len(x), -1), trained.schema).outputs,
    )
