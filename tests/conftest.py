import os

import numpy as np
import pytest
from click.testing import CliRunner

from edgekit.cli import main
from edgekit.convert.workshop import Workshop
from edgekit.quiet import import_keras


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
def shop(tmp_path_factory):
    return Workshop.at(tmp_path_factory.mktemp("shop"))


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
