"""One user's side of the federation. Only what `Client.answer` returns leaves their machine."""

import functools
import json
import zlib
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.errors import InputError, listing
from edgekit.formats.migrations import upgrade_agreement
from edgekit.formats.records import parse
from edgekit.formats.run_folder import RUN
from edgekit.importers.chain import Chain
from edgekit.inputs.schema import Column, Label, Schema, Task, match_labels, plain_label
from edgekit.train import core, runs
from edgekit.train.options import StressOptions
from edgekit.train.runs import Trained
from edgekit.train.splitting import Splits
from edgekit.train.stress import models
from edgekit.train.stress.recordings import read_recording, split, user_name
from edgekit.train.stress.report import STRESS

Weights = tuple[np.ndarray, ...]
SCORES = ("samples", "accuracy", "precision", "recall", "f1", "roc_auc")
_STRIDE = 3  # neighbouring windows are nearly equal, so an epoch takes every third
_BATCH = 32
_RATE = 1e-3


@dataclass(frozen=True)
class Agreement:
    """What the server tells every client."""

    options: StressOptions
    columns: tuple[Column, ...] = ()
    classes: tuple[Label, ...] = ()
    threshold: float = 0.5  # of the dense head
    revision: int = models.REVISION  # of the network

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def from_json(text: str) -> "Agreement":
        return parse(Agreement, upgrade_agreement(json.loads(text)))

    def network(self) -> Any:
        features = sum(not column.unused for column in self.columns)
        return models.network(self.options.model, self.options.window, features, self.options.seed, self.revision)


@dataclass(frozen=True)
class Reply:
    facts: dict[str, Any]  # numbers, names, or lists of either
    weights: Weights = ()


@dataclass(frozen=True)
class Personal:
    """One user's windows, split, with the preprocessing fitted on them."""

    schema: Schema
    front: list[Any]
    splits: Splits
    labelled: bool

    @functools.cached_property
    def examples(self) -> list[core.Examples]:
        """For training and for validation. Only the personal trees balance the classes: the network fails on
        new people if each user's rare class is weighted up."""
        parts = (self.splits.train, self.splits.validation)
        scaled = (Chain(self.front).features(part.x, self.schema) for part in parts)
        shaped = (x.reshape(len(x), self.schema.window or 1, -1) for x in scaled)
        return [core.Examples.unweighted(x, part.y) for x, part in zip(shaped, parts, strict=True)]


@functools.lru_cache(maxsize=1)
def _trainer(agreement: Agreement) -> tuple[Any, list[np.ndarray]]:
    """Clients in one process take turns on one compiled model. With it, its optimizer's first state."""
    model = core.compiled(agreement.network(), _RATE)
    return model, [np.asarray(variable) for variable in model.optimizer.variables]


def _tree_head(model: str, x: np.ndarray, y: np.ndarray, seed: int) -> Any:
    if model == "lstm-xgboost":
        from xgboost import XGBClassifier

        boosted = XGBClassifier(max_depth=4, subsample=0.5, colsample_bynode=0.3, learning_rate=0.1, random_state=seed)
        return boosted.fit(x, y, sample_weight=core.Examples.balanced(x, y).weights)
    from imblearn.over_sampling import SMOTE
    from sklearn.ensemble import ExtraTreesClassifier

    if (rarest := np.bincount(y).min()) > 1:
        x, y = SMOTE(k_neighbors=min(5, rarest - 1), random_state=seed).fit_resample(x, y)
    return ExtraTreesClassifier(n_jobs=-1, random_state=seed).fit(x, y).set_params(n_jobs=None)


def _prepare(path: Path, agreement: Agreement) -> Personal:
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.preprocessing import StandardScaler

    options = agreement.options
    recording = read_recording(path, options.label, options.window, agreement.columns)
    y = match_labels(recording.labels.tolist(), agreement.classes)
    has_label = recording.labels != ""
    if strange := set(recording.labels[has_label & (y < 0) & recording.usable]):
        raise InputError(f"{path}: label {listing(sorted(strange), 5)} is not one of {listing(agreement.classes)}")
    labelled = bool(has_label.any())
    splits, rows = split(recording, y if labelled else np.zeros_like(y), options)
    if not labelled:  # there is nothing to hold back, so the scaler sees every row
        rows = recording.values[recording.usable]
    front = [SimpleImputer(strategy="median", keep_empty_features=True), StandardScaler()]
    used = [i for i, column in enumerate(agreement.columns) if not column.unused]
    if len(used) < rows.shape[1]:
        front.insert(0, make_column_transformer(("passthrough", used)))
    for step in front:
        rows = step.fit_transform(rows)
    return Personal(recording.schema, front, splits, labelled)


class Client:
    def __init__(self, path: Path, output: Path) -> None:
        self.path = path
        self.output = output
        self.name = user_name(path)
        self.trained: Trained | None = None
        self._personal: dict[Agreement, Personal] = {}

    def answer(self, kind: str, agreement: Agreement, weights: Weights, round_: int) -> Reply:
        if kind == "query":
            reply = self._describe(agreement.options)
        elif kind == "train":
            reply = self._train(agreement, weights, round_)
        else:
            test = self.finish(agreement, weights)["test"]
            reply = Reply({key: test[key] for key in SCORES if test[key] is not None})
        return replace(reply, facts=reply.facts | {"name": self.name})

    def personal(self, agreement: Agreement) -> Personal:
        if agreement not in self._personal:
            self._personal = {agreement: _prepare(self.path, agreement)}
        return self._personal[agreement]

    def _describe(self, options: StressOptions) -> Reply:
        """Column names, labels, and each column's rank by a forest on the training rows."""
        from sklearn.ensemble import RandomForestClassifier

        RUN.check_replaceable(self.output)
        recording = read_recording(self.path, options.label, options.window)
        labels = sorted({str(plain_label(text)) for text in set(recording.labels[recording.usable]) if text.strip()})
        if not 0 < len(labels) <= 2:
            raise InputError(
                f"{self.path} needs a column {options.label!r} (see --label) with two values, such as 0 and 1; "
                f"it has {len(labels)}"
            )
        splits, _ = split(recording, match_labels(recording.labels.tolist(), labels), options)
        train = splits.train.draw(2000)
        last_rows = train.x[:, -recording.schema.width :]
        forest = RandomForestClassifier(30, random_state=options.seed).fit(last_rows, train.y)
        ranks = np.argsort(np.argsort(-forest.feature_importances_, kind="stable")).tolist()
        columns = [column.name for column in recording.schema.columns]
        return Reply({"columns": columns, "labels": labels, "ranks": ranks})

    def _train(self, agreement: Agreement, weights: Weights, round_: int) -> Reply:
        """One epoch from the global weights. It depends on nothing that an earlier round left in this process."""
        model, fresh = _trainer(agreement)
        train, validation = self.personal(agreement).examples
        generator = np.random.default_rng([agreement.options.seed, round_, zlib.crc32(self.name.encode())])
        model.set_weights(weights)
        for variable, value in zip(model.optimizer.variables, fresh, strict=True):
            variable.assign(value)
        for variable in (variable for variable in model.variables if "seed" in variable.name):
            variable.assign(generator.integers(2**31, size=2))
        val_loss = model.test_on_batch(*validation.arrays())
        arrays = train.arrays()
        count = len(train.y)
        order = np.resize(generator.permutation(count), (max(1, count // _STRIDE // _BATCH), _BATCH))
        losses = [model.train_on_batch(*(array[rows] for array in arrays)) for rows in order]
        facts = {"samples": count, "loss": float(np.mean(losses)), "val_loss": float(val_loss)}
        return Reply(facts, tuple(model.get_weights()))

    def finish(self, agreement: Agreement, weights: Weights) -> dict[str, Any]:
        """Fit the personal head, where there are labels of both classes, and write this user's run folder."""
        options = agreement.options
        personal = self.personal(agreement)
        train = personal.splits.train
        network = agreement.network()
        network.set_weights(weights)
        if options.model in models.TREE_MODELS and len(np.unique(train.y)) == 2:
            encoder = Chain(personal.front, models.encoder_of(network))
            head = _tree_head(options.model, encoder.trace(train.x, personal.schema).outputs, train.y, options.seed)
            source = replace(encoder, head=[head])
            task = Task("probabilities", ((2,),), agreement.classes)
        else:
            source = Chain(personal.front, network)
            task = Task("sigmoid", ((1,),), agreement.classes, agreement.threshold)
        self.trained = Trained(personal.schema, task, [source])
        notes = [f"{options.model}, with {'a personal tree head' if source.head else 'the global dense head'}."]
        if options.protocol == "paper":
            notes.append("Under the paper's protocol: test windows overlap training windows.")
        metrics = {"test": self.trained.score(personal.splits.test) if personal.labelled else None, "notes": notes}
        with RUN.create(self.output) as stage:
            runs.write_run(stage, self.name, STRESS, metrics, self.trained, personal.splits)
        return metrics
