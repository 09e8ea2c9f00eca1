"""TriFusion-Net and its rivals on one pipeline (Khan et al. 2026, doi:10.11591/ijeecs.v43.i3.pp792-807)."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.errors import InputError
from edgekit.formats.run_folder import RUN
from edgekit.inputs.schema import Column, Schema
from edgekit.train import core
from edgekit.train.intrusion import detectors, models
from edgekit.train.intrusion.detectors import Paper, Prepared
from edgekit.train.intrusion.flows import read_flows, shared_numeric_columns
from edgekit.train.intrusion.report import TRIFUSION
from edgekit.train.options import TrifusionOptions
from edgekit.train.splitting import Part, Side

MODELS = ("trifusion", "fnn", "cnn", "lstm", "xgboost")
_PAPER = Paper(rows=2_200_000, epochs=25, batch_size=512, learning_rate=1e-3)
_REDUNDANT = 0.95  # correlation between two features
_MOSTLY_EMPTY = 0.25
_TEST_SHARE = 0.2


def select(train: Part, count: int) -> list[int]:
    """The columns most correlated with the label, passing over those that repeat a chosen one while others last."""
    sample = train.draw(200_000)
    x = np.arcsinh(np.nan_to_num(sample.x.astype(float), posinf=1e30, neginf=-1e30))
    varying = np.flatnonzero(np.ptp(x, axis=0) > 0)
    if len(varying) < 2:
        raise InputError("training needs at least two numeric columns that vary")
    correlation = np.abs(np.corrcoef(x[:, varying], sample.y, rowvar=False))
    ranked = np.argsort(-correlation[-1, :-1], kind="stable").tolist()
    chosen: list[int] = []
    for at in ranked:
        if not (correlation[at, chosen] > _REDUNDANT).any():
            chosen.append(at)
    return sorted(varying[list(dict.fromkeys(chosen + ranked))[:count]].tolist())


def prepare(paths: Sequence[Path], options: TrifusionOptions) -> Prepared:
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, MinMaxScaler

    flows = read_flows(paths, shared_numeric_columns(paths, options), (), options)
    empty = np.isnan(flows.x)
    flows = flows.without(empty[:, empty.mean(axis=0) < _MOSTLY_EMPTY].any(axis=1), "incomplete")
    flows = flows if options.protocol == "paper" else detectors.without_repeats(flows)
    sides = detectors.sides(flows, _TEST_SHARE, options)
    chosen = select(Part(flows.x, flows.y).take(sides == Side.TRAIN), options.features)
    splits = detectors.split(flows.x[:, chosen], flows, sides)
    signed_log = [] if options.protocol == "paper" else [FunctionTransformer(np.arcsinh)]
    front = make_pipeline(*detectors.repairs(splits.train.x, "median"), *signed_log, MinMaxScaler()).fit(splits.train.x)
    columns = tuple(Column(flows.names[at]) for at in chosen)
    schema = Schema(((len(chosen),),), columns, label=options.label, flows=True)
    return Prepared(schema, [step for _, step in front.steps], splits, flows.notes)


def train(paths: Sequence[Path], output: Path, options: TrifusionOptions) -> dict[str, Any]:
    RUN.check_replaceable(output)
    data = prepare(paths, options)
    results = {}
    with core.checkpoints_for(output) as checkpoints:
        for name in MODELS if options.model == "all" else [options.model]:
            if name == "xgboost":
                # Trees need the repairs and no scaling, and so stay clear of the logarithm's last bit.
                results[name] = detectors.train_xgboost(replace(data, front=data.front[:2]), options)
            else:
                build = functools.partial(models.trifusion_family, name)
                results[name] = detectors.train_network(name, build, _PAPER, data, options, checkpoints)
        return detectors.write(output, TRIFUSION, results, next(iter(results)))
