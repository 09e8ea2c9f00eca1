"""The stress recipe's three evaluations on the public data in EDGEKIT_DATA, beside a forest on window statistics.

python -m benchmarks.stress blocks|paper|unseen FOLDS [MODEL]
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from edgekit.importers.chain import Chain
from edgekit.inputs.schema import Task
from edgekit.report.metrics import scores
from edgekit.train.options import StressOptions
from edgekit.train.splitting import FOLDS, Part
from edgekit.train.stress import recipe, server
from edgekit.train.stress.client import Client, Personal
from edgekit.train.stress.recordings import read_recording, user_name, user_paths

USERS = user_paths(Path(os.environ["EDGEKIT_DATA"]) / "stress/subjects")
TASK = Task("probabilities", ((2,),), (0, 1))


def statistics(user: Personal, part: Part) -> np.ndarray:
    x = Chain(user.front).features(part.x, user.schema).reshape(len(part.x), user.schema.window, -1)
    return np.hstack([x.mean(axis=1), x.std(axis=1), x[:, -1] - x[:, 0]])


def forest(x: np.ndarray, y: np.ndarray) -> RandomForestClassifier:
    return RandomForestClassifier(n_jobs=-1, random_state=0).fit(x, y)


def federated(paths: list[Path], options: StressOptions, folder: Path) -> tuple[list[Client], server.GlobalModel]:
    clients = [Client(path, folder / user_name(path)) for path in paths]
    ask = recipe.in_process(clients)
    return clients, server.federate(ask, server.agree(ask, options))


def own_data(options: StressOptions, folder: Path) -> Iterator[tuple[dict, dict]]:
    clients, shared = federated(USERS, options, folder)
    for client in clients:
        user = client.personal(shared.agreement)
        baseline = forest(statistics(user, user.splits.train), user.splits.train.y)
        found = baseline.predict_proba(statistics(user, user.splits.test))
        yield client.finish(shared.agreement, shared.weights)["test"], scores(TASK, found, user.splits.test.y)


def unseen(options: StressOptions, folder: Path) -> Iterator[tuple[dict, dict]]:
    """Each newcomer is fitted without their labels, and tested on all of their windows."""
    newcomers = USERS[options.fold :: FOLDS]
    clients, shared = federated([path for path in USERS if path not in newcomers], options, folder)
    known = [client.personal(shared.agreement) for client in clients]
    parts = [(user, part.take(slice(None, None, 5))) for user in known for part in vars(user.splits).values()]
    baseline = forest(np.vstack([statistics(*pair) for pair in parts]), np.hstack([part.y for _, part in parts]))
    blind = replace(shared.agreement, options=replace(options, label="none"))
    for path in newcomers:
        client, recording = Client(path, folder / user_name(path)), read_recording(path, "label", options.window)
        client.finish(blind, shared.weights)
        whole = recording.part(recording.ends(recording.usable), recording.labels.astype(int))
        yield (
            client.trained.score(whole),
            scores(TASK, baseline.predict_proba(statistics(client.personal(blind), whole)), whole.y),
        )


evaluation, folds, model = [*sys.argv[1:], "lstm-rf"][:3]
results = []
for fold in range(int(folds)):
    options = StressOptions(model=model, fold=fold, protocol="paper" if evaluation == "paper" else "default")
    with tempfile.TemporaryDirectory() as folder:
        pairs = (unseen if evaluation == "unseen" else own_data)(options, Path(folder))
        results += [[found[key] for found in pair for key in ("accuracy", "roc_auc")] for pair in pairs]
    ours, auc, theirs, their_auc = np.nanmean(np.array(results, float), axis=0)
    print(
        f"{evaluation}, {fold + 1} fold(s): {model} {ours:.1%} {auc:.3f}; forest {theirs:.1%} {their_auc:.3f}",
        flush=True,
    )
