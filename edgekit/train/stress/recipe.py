"""Run the whole federation in this process, or fit a newcomer to an earlier one."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgekit.errors import InputError
from edgekit.formats.run_folder import RUN
from edgekit.train import runs
from edgekit.train.options import StressOptions
from edgekit.train.runs import Trained
from edgekit.train.stress import models, server
from edgekit.train.stress.client import Client
from edgekit.train.stress.recordings import user_name, user_paths
from edgekit.train.stress.report import STRESS

log = logging.getLogger(__name__)


def in_process(clients: list[Client]) -> server.Ask:
    return lambda *message: [client.answer(*message) for client in clients]


def train(folder: Path, output: Path, options: StressOptions) -> tuple[dict[str, Any], dict[str, Trained | None]]:
    """The metrics, and each user's pipeline of the last model."""
    paths = user_paths(folder)
    results = {}
    shared = None
    with RUN.create(output) as stage:
        for name in models.MODELS if options.model == "all" else [options.model]:
            log.info(f"Training {name} for {len(paths)} user(s)")
            model_folder = stage / "models" / name if options.model == "all" else stage
            clients = [Client(path, model_folder / "users" / user_name(path)) for path in paths]
            ask = in_process(clients)
            chosen = replace(options, model=name)  # type: ignore[arg-type]
            agreement = replace(shared.agreement, options=chosen) if shared else server.agree(ask, chosen)
            if shared and name in models.TREE_MODELS:  # they come first, and have the same network
                shared = replace(shared, agreement=agreement)
            else:
                shared = server.federate(ask, agreement)
            results[name] = metrics = server.conclude(ask, shared, model_folder, output.name)
        if options.model == "all":
            metrics = {"test": results[models.MODELS[0]]["test"], "models": results, "notes": ["Each is in models/."]}
            runs.write_index(stage, output.name, STRESS, metrics)
    return metrics, {client.name: client.trained for client in clients}


def adopt(path: Path, earlier: Path, output: Path, options: StressOptions) -> dict[str, Any]:
    """The network, window and columns are the earlier run's; the scaler and any tree head are the newcomer's."""
    if path.is_dir() and not (path / "Dataset").is_dir():
        raise InputError(f"--from takes one newcomer's table or PRIDE folder, and {path} is neither")
    RUN.check_replaceable(output)
    shared = server.GlobalModel.read(earlier)
    merged = replace(shared.agreement.options, label=options.label, protocol=options.protocol, fold=options.fold)
    return Client(path, output).finish(replace(shared.agreement, options=merged), shared.weights)
