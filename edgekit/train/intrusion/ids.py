"""The 1D-CNN with transfer learning (Hasanuddin and Subali 2025, doi:10.11591/csit.v6i2.p202-213)."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from edgekit.errors import EdgekitError, InputError
from edgekit.formats.run_folder import RUN
from edgekit.inputs.arrays import encode
from edgekit.inputs.flow_names import flow_name
from edgekit.inputs.schema import Column, Schema
from edgekit.quiet import import_keras
from edgekit.train import core
from edgekit.train.intrusion import detectors, models
from edgekit.train.intrusion.detectors import Paper, Prepared
from edgekit.train.intrusion.flows import Flows, family_key, read_flows
from edgekit.train.intrusion.report import IDS
from edgekit.train.options import IdsOptions, names_in
from edgekit.train.splitting import Side

_COUNTS = ("dur", "spkts", "dpkts", "sbytes", "dbytes")
_PORTS = ("sport", "dport")
_TEXTS = ("proto", "state")
_SHORTCUTS = (("stime", "ltime"), ("saddr", "daddr"))  # they give the label away in these captures
_VECTOR = 24  # values in the paper's input
_TEST_SHARE = 0.25
_CNN = Paper(rows=2_700_000, epochs=15, batch_size=256, learning_rate=2e-5)
_TRANSFER = Paper(rows=1_900_000, epochs=50, batch_size=4096, learning_rate=6e-5)


@dataclass(frozen=True)
class Domain:
    """One network's flows, with the side of the split that each row is on."""

    flows: Flows
    sides: np.ndarray
    unknown: frozenset[str] = frozenset()


def wanted(options: IdsOptions) -> tuple[list[str], list[str]]:
    """The numeric columns and the text columns to read."""
    times, addresses = _SHORTCUTS if options.protocol == "paper" else ((), ())
    ignored = set(map(flow_name, names_in(options.ignore)))
    numbers = [name for name in (*_COUNTS, *_PORTS, *times) if name not in ignored]
    texts = [name for name in (*_TEXTS, *addresses) if name not in ignored]
    if not numbers:
        raise InputError("--ignore leaves no numeric column")
    return numbers, texts


def read_target(paths: Sequence[Path], numbers: list[str], texts: list[str], options: IdsOptions) -> Domain:
    flows = read_flows(paths, numbers, texts, options)
    flows = flows if options.protocol == "paper" else detectors.without_repeats(flows)
    return Domain(flows, detectors.sides(flows, _TEST_SHARE, options))


def holding_out(target: Domain, options: IdsOptions) -> Domain:
    """With the families of `--unknown` in the test set alone; as it is if that leaves no attack, or takes none."""
    flows = target.flows
    held_out = set(map(family_key, names_in(options.unknown)))
    unknown = frozenset(name for name in pd.unique(flows.families) if family_key(name) in held_out)
    is_unknown = pd.Series(flows.families).isin(unknown).to_numpy()
    if not unknown or not flows.y[~is_unknown].any():
        return target
    leaked = np.zeros(len(is_unknown), bool)
    if options.protocol != "paper":  # one flow often carries several attack labels
        fingerprints = pd.Series(flows.fingerprints())
        leaked = is_unknown & fingerprints.isin(fingerprints[~is_unknown & (target.sides != Side.TEST)]).to_numpy()
    sides = np.where(is_unknown, Side.TEST, target.sides)
    return Domain(flows.without(leaked, "unknown attacks that equal a flow in training"), sides[~leaked], unknown)


def read_source(
    paths: Sequence[Path], target: Domain, numbers: list[str], texts: list[str], options: IdsOptions
) -> Domain:
    flows = read_flows(paths, numbers, texts, options)
    if options.protocol != "paper":
        flows = detectors.without_repeats(flows)
        leaked = pd.Series(flows.fingerprints()).isin(target.flows.fingerprints()[target.sides == Side.TEST])
        flows = flows.without(leaked.to_numpy(), "source flows that equal a test flow of the target")
    return Domain(flows, detectors.sides(flows, _TEST_SHARE, options))


def columns_of(domains: Sequence[Domain]) -> tuple[Column, ...]:
    """Text columns share what is left of the paper's 24 values, for their commonest words in training."""
    first = domains[0].flows
    shares = Counter[tuple[int, str]]()
    for domain in domains:
        for i, categories in domain.flows.texts.items():
            codes = pd.Series(domain.flows.x[domain.sides == Side.TRAIN, i])
            for code, share in codes.value_counts(normalize=True).items():
                shares[i, categories[int(code)]] += share
    kept = [key for key, _ in shares.most_common(_VECTOR - len(first.names) + len(first.texts))]
    return tuple(
        Column(name, tuple(word for at, word in kept if at == i) if i in first.texts else None)
        for i, name in enumerate(first.names)
    )


def prepare(domain: Domain, columns: tuple[Column, ...], options: IdsOptions) -> Prepared:
    """Each network's flows are standardised on their own."""
    from sklearn.compose import make_column_transformer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

    flows = domain.flows
    x = flows.x.copy()
    for i, categories in flows.texts.items():
        codes = np.r_[encode(np.array(categories, object), columns[i].categories or (), forgiving=True), np.nan]
        x[:, i] = codes[np.nan_to_num(x[:, i], nan=-1).astype(int)]
    splits = detectors.split(x, flows, domain.sides)
    numbers = [i for i in range(len(columns)) if i not in flows.texts]
    logged = [i for i in numbers if columns[i].name in _COUNTS + _PORTS]
    parts: list[tuple[Any, list[int]]] = []
    linear = [i for i in numbers if i not in logged]
    for positions, log in ((logged, [FunctionTransformer(np.arcsinh)]), (linear, [])):
        repairs = detectors.repairs(splits.train.x[:, positions], "constant")  # a flow without ports has port 0
        parts.append((make_pipeline(*repairs, *log, StandardScaler()), positions))
    for i in flows.texts:
        if known := list(range(len(columns[i].categories or ()))):
            encoder = OneHotEncoder(categories=[known], handle_unknown="ignore", sparse_output=False, dtype=np.float32)
            parts.append((encoder, [i]))
    front = make_column_transformer(*parts).fit(splits.train.draw(1_000_000).x)
    schema = Schema(((len(columns),),), columns, label=options.label, flows=True)
    return Prepared(schema, [front], splits, flows.notes, domain.unknown)


def _earlier_run(path: Path) -> tuple[Any, tuple[Column, ...]]:
    run = RUN.open(path)
    pipeline = run.record.pipeline
    if run.record.recipe != IDS.name or not pipeline or not pipeline.members[0].network:
        raise EdgekitError(f"{path} is a run of {run.record.recipe!r}; --source takes flow files or a run of 'ids'")
    return import_keras().models.load_model(run.file(pipeline.members[0].network)), pipeline.schema.columns


def train(sources: Sequence[Path], targets: Sequence[Path], output: Path, options: IdsOptions) -> dict[str, Any]:
    RUN.check_replaceable(output)
    base = columns = None
    numbers, texts = wanted(options)
    if any(path.is_dir() for path in sources):
        if len(sources) > 1:
            raise EdgekitError("--source takes flow files, or one run folder")
        base, columns = _earlier_run(sources[0])
        numbers = [column.name for column in columns if column.categories is None]
        texts = [column.name for column in columns if column.categories is not None]
    whole = read_target(targets, numbers, texts, options)
    target = holding_out(whole, options)
    source = read_source(sources, target, numbers, texts, options) if sources and base is None else None
    columns = columns or columns_of([target, source] if source else [target])
    data = prepare(target, columns, options)
    results = {}
    with core.checkpoints_for(output) as checkpoints:
        if source:
            source_data = prepare(source, columns, options)
            results["source"] = detectors.train_network(
                "source", models.ids_cnn, _CNN, source_data, options, checkpoints
            )
            base = results["source"].trained.members[0].network
        kinds: dict[str, tuple[Callable[[int], Any], Paper]] = {"target": (models.ids_cnn, _CNN)}
        if base is not None:
            kinds["transfer"] = (lambda _: models.ids_transfer(base), _TRANSFER)
        for name, (build, paper) in kinds.items():
            results[name] = detectors.train_network(name, build, paper, data, options, checkpoints)
        main = max(kinds, key=lambda name: (results[name].validation_auc, name))
        if target.unknown:  # those were the evaluation
            data = prepare(whole, columns, options)
            note = f"The deployed model is the {main} model, trained again on every family of attack."
            data = replace(data, notes=[note, *data.notes])
            results["deployed"] = detectors.train_network("deployed", *kinds[main], data, options, checkpoints)
        return detectors.write(output, IDS, results, "deployed" if target.unknown else main)
