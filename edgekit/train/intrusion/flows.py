"""Read labelled flow files into one table of numbers."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from edgekit.errors import InputError, listing
from edgekit.inputs.flow_names import FLOWS, flow_name
from edgekit.inputs.schema import match_labels
from edgekit.inputs.table import open_table, plain_name
from edgekit.train.labels import check_attacks
from edgekit.train.options import DetectorOptions, names_in

log = logging.getLogger(__name__)
BENIGN = "benign"
_FAMILY_SPELLINGS = {"backdoors": "backdoor", "infilteration": "infiltration"}
# These say which row, host or moment it is, or repeat the label, and nothing about the traffic.
_NOT_FEATURES = (
    *("id", "pkSeqID", "seq", "Flow ID", "Timestamp", "time", "stime", "ltime", "saddr", "daddr", "Src Port"),
    *("label", "category", "subcategory"),
)


@dataclass(frozen=True)
class Flows:
    names: list[str]
    x: np.ndarray  # float32; in a text column, the index of its category, or NaN
    texts: dict[int, list[str]]  # the categories of each text column
    y: np.ndarray
    families: np.ndarray  # of str objects
    notes: list[str]

    def without(self, dropped: np.ndarray, why: str) -> "Flows":
        if not dropped.any():
            return self
        note = f"Dropped {dropped.sum():,} row(s): {why}."
        log.info(note)
        kept = ~dropped
        return replace(self, x=self.x[kept], y=self.y[kept], families=self.families[kept], notes=[*self.notes, note])

    def fingerprints(self) -> np.ndarray:
        """Equal for rows with equal features, within this table and across tables."""
        frame = pd.DataFrame(self.x + np.float32(0), copy=False)  # -0.0 is 0.0
        for i, categories in self.texts.items():
            frame[i] = pd.Categorical.from_codes(np.nan_to_num(self.x[:, i], nan=-1).astype(int), categories)
        return pd.util.hash_pandas_object(frame, index=False).to_numpy()


def family_key(name: str) -> str:
    return _FAMILY_SPELLINGS.get(plain_name(name), plain_name(name))


def _encode(cells: np.ndarray, vocabulary: dict[str, int]) -> np.ndarray:
    """New categories join `vocabulary`, so that a code means the same in every block and file."""
    codes, found = pd.factorize(cells)
    categories = [cell.strip().casefold() for cell in found]
    known = [vocabulary.setdefault(category, len(vocabulary)) if category else np.nan for category in categories]
    return np.array(known, np.float32)[codes]


def _families(labels: np.ndarray, categories: np.ndarray, attack: np.ndarray, spelled: dict[str, str]) -> np.ndarray:
    """From the category column, or else from the label; each under the first spelling that was seen."""
    codes, found = pd.factorize(np.where(attack, np.where(categories != "", categories, labels), BENIGN))
    names = ["attack" if name.strip() == "1" else name.strip() for name in found]
    return np.array([spelled.setdefault(family_key(name), name) for name in names], object)[codes]


def _summary(path: Path, rows: int, unlabelled: int, faults: Sequence[str]) -> str:
    summary = f"{path.name}: {rows:,} rows"
    if unlabelled:
        summary += f"; dropped {unlabelled:,} without a label"
    if faults:
        summary += f"; dropped {len(faults):,} unreadable, first {faults[0]}"
    return f"{summary}."


def read_flows(paths: Sequence[Path], numbers: Sequence[str], texts: Sequence[str], options: DetectorOptions) -> Flows:
    vocabularies: list[dict[str, int]] = [{} for _ in texts]
    spelled: dict[str, str] = {}
    values = bytearray()  # grows in place, where a list of blocks would take the room twice
    parts = []
    notes = []
    seen = Counter[str]()
    for path in paths:
        with open_table(path, [*numbers, *texts, options.label], FLOWS) as table:
            if missing := [name for name in (*numbers, *texts) if table.find(name) is None]:
                raise InputError(f"{path} lacks the column(s) {listing(missing)}; to train without them, pass --ignore")
            (label,) = table.require([options.label])
            category = table.find("category")
            text_at = [*table.require(texts), label, label if category is None else category]
            rows = unlabelled = 0
            faults = []
            for block in table.blocks(table.require(numbers), text_at):
                *cells, labels, categories = block.texts
                codes, found = pd.factorize(labels)
                usable = np.array([bool(text.strip()) for text in found])[codes]
                unlabelled += int((~usable).sum())
                faults += [f"row {rows + row + 1}: {why}" for row, why in block.faults.items() if usable[row]]
                usable[list(block.faults)] = False
                attack = (match_labels(found, options.harmless) < 0)[codes]
                with np.errstate(over="ignore"):
                    x = np.column_stack([block.numbers.astype(np.float32), *map(_encode, cells, vocabularies)])
                values += x[usable].tobytes()
                parts.append((attack[usable], _families(labels, categories, attack, spelled)[usable]))
                seen.update(text.strip() for text in pd.unique(labels[usable]))
                rows += len(usable)
        notes.append(_summary(path, rows, unlabelled, faults))
        log.info(notes[-1])
    if not parts:
        raise InputError(f"{listing(map(str, paths))} has no rows")
    y, families = (np.concatenate(column) for column in zip(*parts, strict=True))
    x = np.frombuffer(values, np.float32).reshape(len(y), len(numbers) + len(texts))
    if y.all() or not y.any():
        raise InputError(
            f"training needs both harmless flows and attacks, and the labels are {listing(seen, 8)}; "
            "--benign names the harmless ones"
        )
    check_attacks(seen, options.harmless, told=bool(options.benign))
    by_column = {len(numbers) + i: list(vocabulary) for i, vocabulary in enumerate(vocabularies)}
    return Flows([*numbers, *texts], x, by_column, y.astype(np.int8), families, notes)


def _numeric_columns(path: Path, options: DetectorOptions) -> dict[str, str]:
    """By flow name. Judged on the file's first block."""
    skipped = set(map(flow_name, (*_NOT_FEATURES, options.label, *names_in(options.ignore))))
    with open_table(path, [options.label], FLOWS) as table:
        table.require([options.label])
        positions = [at for at in table.data_columns() if flow_name(table.names[at]) not in skipped]
        block = next(table.blocks(positions), None)
    if block is None:
        raise InputError(f"{path} has no rows")
    for why in block.non_numeric.values():
        log.info(f"{path.name}: left out a column, since {why}.")
    return {flow_name(table.names[at]): table.names[at] for i, at in enumerate(positions) if i not in block.non_numeric}


def shared_numeric_columns(paths: Sequence[Path], options: DetectorOptions) -> list[str]:
    found = [_numeric_columns(path, options) for path in paths]
    shared = [name for key, name in found[0].items() if all(key in columns for columns in found)]
    every = {key: name for columns in reversed(found) for key, name in columns.items()}
    for path, columns in zip(paths, found, strict=True):
        if lacking := [name for key, name in every.items() if key not in columns]:
            if len(lacking) > len(every) / 2:
                raise InputError(f"{path} lacks most columns of the other files: {listing(lacking)}")
            log.info(f"{path.name} lacks {listing(lacking, 12)}, so no file's are used.")
    return shared
