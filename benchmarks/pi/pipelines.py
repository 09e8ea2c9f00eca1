"""The stress hybrid on a Pi, against the best chain of NumPy, a network runtime and compiled trees."""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import peers
from benchmarks.calls import chained
from benchmarks.common import CACHE, cached
from benchmarks.pi import networks, trees
from benchmarks.pi.boards import BOARDS
from benchmarks.pi.bundles import count_forms
from benchmarks.pi.counts import Count, Workload, count_peers
from benchmarks.pi.rows import NetworkRow, PiRow, Targets
from benchmarks.trees import TOLERANCE
from edgekit import demo
from edgekit.convert import convert
from edgekit.convert.source import from_run_folder
from edgekit.convert.workspace import Workspace
from edgekit.train.options import StressOptions
from edgekit.train.stress import recipe, simulation

_WORK = "Stress hybrid"
_RUN = CACHE / "stress-run"


def _train() -> tuple[Any, ...]:
    """As the demo does. It writes the run folder, and returns one user's imputer, scaler and forest."""
    with tempfile.TemporaryDirectory() as folder:
        simulation.write_users(Path(folder, "signals"), users=3, seconds=3600)
        _, pipelines = recipe.train(Path(folder, "signals"), _RUN, StressOptions(epochs=5))
    (member,) = pipelines[demo.USER].members
    return *member.front, *member.head


def _best(counts: Mapping[str, Count]) -> list[str]:
    """The peer with the fewest instructions and, if that is another, the one with the fewest cycles."""
    by_instructions = min(counts, key=lambda name: counts[name].instructions)
    return sorted({by_instructions, min(counts, key=lambda name: counts[name].cycles)})


def run() -> Iterator[NetworkRow]:
    imputer, scaler, forest = cached("stress-steps", _train)
    chain = partial(chained, imputer.statistics_, scaler.mean_, scaler.scale_)
    user = _RUN / "users" / demo.USER
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        source = from_run_folder(user, workspace)
        embeddings = source.data.traces[0].network_outputs
        network_peers = networks.passing_peers(_WORK, source, workspace, forest.predict_proba)
        tree_peers = trees.passing_peers(_WORK, forest, embeddings, embeddings[:, None])

        whole = networks.workload_of(source)
        features, embedded = peers.network_inputs(source)[: whole.samples], embeddings[: whole.samples]
        of_network = replace(whole, inputs=features[:, None], expected=embedded)
        of_trees = Workload(embedded[:, None], whole.expected[:, -1], TOLERANCE)
        of_chain = replace(whole, expected=of_trees.expected)

        for board in BOARDS:
            network_counts = count_peers(board, network_peers, of_network)
            tree_counts = count_peers(board, tree_peers, of_trees)
            chains = {
                f"NumPy, {network} and {head}": partial(chain, network_peers[network], tree_peers[head])
                for network in _best(network_counts)
                for head in _best(tree_counts)
            }
            bundle = workspace.folder / f"{board.device}.edgekit"
            convert(user, output=bundle, device=board.device)
            chosen, forms = count_forms(bundle, source, board, whole, network_counts)
            row = PiRow(_WORK, board, forms[chosen], count_peers(board, chains, of_chain), Targets())
            yield NetworkRow(row, chosen, forms)
