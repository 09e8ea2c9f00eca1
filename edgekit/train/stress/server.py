"""The server's side of the federation, whatever carries its messages."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.errors import EdgekitError, InputError, listing
from edgekit.formats.run_folder import RUN
from edgekit.inputs.schema import Column
from edgekit.inputs.table import plain_name
from edgekit.train import core, runs
from edgekit.train.labels import calm_then_stress
from edgekit.train.options import StressOptions
from edgekit.train.stress import models
from edgekit.train.stress.client import SCORES, Agreement, Reply, Weights
from edgekit.train.stress.report import STRESS

log = logging.getLogger(__name__)
Ask = Callable[[str, Agreement, Weights, int], list[Reply]]  # the replies of the clients that answered
# Users pull apart, so their mean step is short; momentum builds up what they share (FedAvgM). The encoder has none,
# or it learns them by heart.
_MOMENTUM = 0.8
_AGREEMENT_FILE, _WEIGHTS_FILE = "agreement.json", "weights.npz"


@dataclass(frozen=True)
class GlobalModel:
    agreement: Agreement
    weights: Weights
    history: core.History

    @staticmethod
    def read(path: Path) -> "GlobalModel":
        run = RUN.open(path)
        if _AGREEMENT_FILE not in run.checksums:
            raise EdgekitError(f"{path} has no global model; --from takes the run of one `train stress --model`")
        with np.load(run.file(_WEIGHTS_FILE)) as file:
            return GlobalModel(Agreement.from_json(run.file(_AGREEMENT_FILE).read_text()), tuple(file.values()), {})


def _asked(ask: Ask, kind: str, agreement: Agreement, weights: Weights = (), round_: int = 0) -> list[Reply]:
    """By name, so that sums do not depend on who answered first."""
    if not (replies := ask(kind, agreement, weights, round_)):
        raise EdgekitError("no client answered")
    return sorted(replies, key=lambda reply: reply.facts["name"])


def _ranks_by_column(facts: dict[str, Any]) -> dict[str | int, int]:
    """A column without a name goes by its position."""
    pairs = zip(facts["columns"], facts["ranks"], strict=True)
    return {plain_name(name) or i: rank for i, (name, rank) in enumerate(pairs)}


def agree(ask: Ask, options: StressOptions) -> Agreement:
    """The columns that everyone has, of which those with the best mean rank are used."""
    replies = [reply.facts for reply in _asked(ask, "query", Agreement(options))]
    labels = sorted({label for facts in replies for label in facts["labels"]})
    if len(labels) != 2:
        raise InputError(f"the labels need two values in all, such as 0 and 1; they are {listing(labels, 8)}")
    ranks = [_ranks_by_column(facts) for facts in replies]
    first_names = zip(ranks[0], replies[0]["columns"], strict=False)
    shared = {key: name for key, name in first_names if all(key in user for user in ranks)}
    if not shared:
        raise InputError("the users' tables have no signal in common")
    kept = sorted(shared, key=lambda key: sum(user[key] for user in ranks))[: options.features]
    columns = tuple(Column(name, unused=key not in kept) for key, name in shared.items())
    return Agreement(options, columns, calm_then_stress(labels, options.stress_label))


def _average(replies: list[Reply]) -> Weights:
    """Flower's FedAvg, weighted by the number of samples."""
    from flwr.app import ArrayRecord, MetricRecord, RecordDict
    from flwr.serverapp.strategy.strategy_utils import aggregate_arrayrecords

    records = [
        RecordDict({"weights": ArrayRecord(list(r.weights)), "counts": MetricRecord({"samples": r.facts["samples"]})})
        for r in replies
    ]
    return tuple(aggregate_arrayrecords(records, "samples").to_numpy_ndarrays())


def federate(ask: Ask, agreement: Agreement) -> GlobalModel:
    """The model is the mean of the second half of the rounds, since validation loss is too noisy to choose one by.

    A round reports the losses of the weights that it started from, so a last one reports on that mean.
    """
    weights = tuple(agreement.network().get_weights())
    rounds = agreement.options.epochs
    velocity = [np.zeros_like(array) for array in weights]
    second_half = []
    momenta = [0.0] * (len(weights) - models.HEAD_ARRAYS) + [_MOMENTUM] * models.HEAD_ARRAYS
    history: core.History = {"loss": [], "val_loss": []}

    def train(start: Weights, round_: int) -> Weights:
        replies = _asked(ask, "train", agreement, start, round_)
        counts = [reply.facts["samples"] for reply in replies]
        for key, values in history.items():
            values.append(float(np.average([reply.facts[key] for reply in replies], weights=counts)))
        log.info(f"Round {round_} of {rounds}: {len(replies)} users, validation loss {history['val_loss'][-1]:.4f}")
        return _average(replies)

    for round_ in range(rounds):
        moves = zip(momenta, velocity, train(weights, round_), weights, strict=True)
        velocity = [momentum * earlier + mean - array for momentum, earlier, mean, array in moves]
        weights = tuple(array + move for array, move in zip(weights, velocity, strict=True))
        if round_ >= rounds // 2:
            second_half.append(weights)
    weights = tuple(np.mean(arrays, axis=0) for arrays in zip(*second_half, strict=True))
    train(weights, rounds)
    return GlobalModel(agreement, weights, history)


def conclude(ask: Ask, model: GlobalModel, folder: Path, name: str) -> dict[str, Any]:
    """Clients write their own run folders. The global one holds weights, column names and metrics."""
    replies = _asked(ask, "evaluate", model.agreement, model.weights)
    users = {reply.facts["name"]: {key: reply.facts.get(key) for key in SCORES} for reply in replies}
    known: dict[str, list[Any]] = {
        key: [user[key] for user in users.values() if user[key] is not None] for key in SCORES
    }
    means = {key: float(np.mean(values)) if values else None for key, values in known.items()}
    metrics = {"test": means | {"samples": int(sum(known["samples"]))}, "users": users, "history": model.history}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _AGREEMENT_FILE).write_text(model.agreement.to_json() + "\n")
    np.savez(folder / _WEIGHTS_FILE, *model.weights)
    runs.write_index(folder, name, STRESS, metrics)
    return metrics
