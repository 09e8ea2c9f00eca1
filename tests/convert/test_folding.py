"""Scalers folded into thresholds against scikit-learn's own, also where a value is missing or refused."""

import numpy as np
import pytest
from sklearn import preprocessing as pre
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from xgboost import XGBRegressor

from edgekit.device_profiles.targets import levels_of
from tests.helpers import emitted, lowered

pytestmark = pytest.mark.filterwarnings("ignore")
ODD = [np.nan, np.inf, -np.inf, -1, -2, -0.0, 3e38, -3e38, 1e-45]


def log():
    return pre.FunctionTransformer(np.log1p)


CHAINS = {
    "logarithm": lambda: [log(), XGBRegressor()],
    "logarithm, scaler": lambda: [log(), pre.StandardScaler(), XGBRegressor()],
    "imputer, logarithm": lambda: [SimpleImputer(), log(), pre.RobustScaler(), XGBRegressor()],
    "logarithm, imputer": lambda: [log(), SimpleImputer(), HistGradientBoostingRegressor()],
    "-1 is missing": lambda: [SimpleImputer(missing_values=-1), pre.MaxAbsScaler(), XGBRegressor()],
    "a scaled 0 is missing": lambda: [pre.MinMaxScaler(clip=True), XGBRegressor(missing=0.0)],
    "nothing may be missing": lambda: [log(), pre.StandardScaler(), GradientBoostingRegressor()],
    "a clip": lambda: [pre.FunctionTransformer(np.clip, kw_args={"a_min": 2, "a_max": 9}), XGBRegressor()],
}


def answer_or_nan(source, row):
    try:
        return source.predict(row[None])[0]
    except ValueError:
        return np.nan


@pytest.mark.parametrize("board", [None, levels_of("cortex-m4f")[0]], ids=["host", "board"])
@pytest.mark.parametrize("chain", CHAINS)
def test_folded_steps_answer_and_refuse_as_the_source_does(workspace, rng, chain, board):
    x = rng.integers(40, size=(300, 1)) / 4
    source = make_pipeline(*CHAINS[chain]()).fit(x, rng.normal(size=300))
    pipeline = lowered(source)
    code = emitted(pipeline, target=board)
    assert "log1p" not in code.files["model.c"] and (not board or "v0 / " not in code.files["model.c"])
    runner = workspace.open(pipeline, workspace.build(code), "native").runner
    for dtype in (np.float64,) if board else (np.float64, np.float32):
        rows = np.r_[ODD, np.arange(80) / 8].astype(np.float32).astype(dtype)[:, None]
        found, refused = runner.run(rows)
        expected = [answer_or_nan(source, row) for row in rows]
        np.testing.assert_allclose(np.where(refused, np.nan, found[:, 0]), expected, atol=1e-6)
