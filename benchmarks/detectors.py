"""The intrusion detectors' figures on the public data in EDGEKIT_DATA, as the mean of seeds.

python -m benchmarks.detectors ids|trifusion default|paper SEEDS
"""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.train.intrusion import detectors, ids, trifusion
from edgekit.train.options import IdsOptions, TrifusionOptions

DATA = Path(os.environ["EDGEKIT_DATA"])
CIC = [
    DATA / f"cic_ids2018/{name}.csv.gz"
    for name in ("ddos_loic_udp", "brute_force_web", "brute_force_xss", "sql_injection")
]
UNSW = [DATA / f"unsw_nb15/raw_{name}.csv.gz" for name in ("sequence", "attack_enriched", "random_sample")]
SCORES = ("accuracy", "precision", "recall", "f1", "roc_auc", "mcc", "fpr")


def run_trifusion(output: Path, protocol: Any, seed: int) -> dict[str, list[float]]:
    models = trifusion.train(CIC, output, TrifusionOptions(model="all", protocol=protocol, seed=seed))["models"]
    return {name: [model["test"][key] for key in SCORES] for name, model in models.items()}


def run_ids(output: Path, protocol: Any, seed: int) -> dict[str, list[float]]:
    options = IdsOptions(max_fpr=0.02, protocol=protocol, seed=seed)
    models = ids.train([DATA / "bot_iot/Data_exfiltration.csv.gz"], UNSW, output, options)["models"]
    target = ids.holding_out(ids.read_target(UNSW, *ids.wanted(options), options), options)
    models["xgboost"] = detectors.train_xgboost(ids.prepare(target, ids.columns_of([target]), options), options).metrics
    return {
        f"{name}, {test}": [*(scores[key] for key in SCORES), model["unknown_recall_at_2_percent_fpr"]]
        for name, model in models.items()
        for test, scores in model.get("test_sets", {}).items()
    }


recipe, protocol, seeds = sys.argv[1:]
with tempfile.TemporaryDirectory() as folder:
    runs = [
        {"ids": run_ids, "trifusion": run_trifusion}[recipe](Path(folder), protocol, seed) for seed in range(int(seeds))
    ]
print(recipe, protocol, f"{seeds} seed(s):", *SCORES, "unknown recall at 2% FPR" * (recipe == "ids"))
for name in runs[0]:
    print(
        f"| {name} |", " | ".join(f"{100 * value:.1f}" for value in np.mean([run[name] for run in runs], axis=0)), "|"
    )
