"""The mpox recipe's accuracy on the public images in EDGEKIT_DATA, beside a linear head on a frozen ResNet50.

python -m benchmarks.mpox default|paper|duplicates
"""

import os
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.common import CACHE
from edgekit.report.metrics import wilson
from edgekit.train.mpox import backbones, duplicates, recipe
from edgekit.train.mpox.features import features
from edgekit.train.mpox.photos import Division, Photos, divide, read_photos
from edgekit.train.options import MpoxOptions
from edgekit.train.splitting import FOLDS

DATA = Path(os.environ.get("EDGEKIT_DATA", "data"))
OPTIONS = MpoxOptions(alpha=0.25, per_class=500)
WEIGHTS = {
    "mobilenet": str(DATA / "weights/mobilenet_2_5_224_tf_no_top.h5"),
    "resnet50": "hf://timm/resnet50.a1_in1k",
    "vgg16": "hf://timm/vgg16.tv_in1k",
}


def compare_duplicates(photos: Photos) -> None:
    listed = pd.read_csv(DATA / "msid/duplicates.csv")
    group = dict(zip(photos.names, duplicates.groups_of(photos.pairs, len(photos.names)), strict=True))
    found = listed.a.map(group) == listed.b.map(group)
    print(found.groupby(listed.found_by).agg(found="sum", listed="count"))
    print(f"{len(photos.pairs)} pairs, {len(set(group.values()))} photographs, {len(photos.conflicts)} conflicts")


def linear_head(resnet: object, photos: Photos, division: Division, width: int = 2048) -> np.ndarray:
    """On the original training and validation images, with the penalty that cross-validation prefers.

    The last 2,048 features are ResNet50's usual ones.
    """
    known = np.concatenate([division.train, division.validation])
    known = known[known[:, 1] == 0]
    x, test = (features(resnet, photos, items, CACHE / "mpox")[:, -width:] for items in (known, division.test))
    head = LogisticRegressionCV(
        Cs=[0.003, 0.03, 0.3, 3], l1_ratios=[0], scoring="accuracy", max_iter=300, use_legacy_attributes=False
    )
    return make_pipeline(StandardScaler(), head).fit(x, photos.labels(known)).predict_proba(test)


def compare_accuracy(photos: Photos, options: MpoxOptions) -> None:
    networks = {name: backbones.backbone(name, source, options) for name, source in WEIGHTS.items()}
    hits = defaultdict(list)
    for fold in range(FOLDS if options.protocol == "default" else 1):
        division = divide(photos, replace(options, fold=fold))
        members = recipe.train_members(networks, photos, division, options, CACHE / "mpox")
        outputs = {name: member.outputs["test"] for name, member in members.items()}
        for kind, vote in recipe.votes(list(members.values()), photos.labels(division.validation)).items():
            outputs[f"{kind} vote"] = vote.shares([outputs[name] for name in members])
        if options.protocol == "default":
            plain = replace(photos, schema=replace(photos.schema, clahe=None))
            outputs["linear head"] = linear_head(networks["resnet50"], plain, division)
            outputs["linear head, CLAHE"] = linear_head(networks["resnet50"], photos, division)
            outputs["linear head, CLAHE, four stages"] = linear_head(networks["resnet50"], photos, division, 0)
        for name, y in outputs.items():
            hits[name] += list(y.argmax(axis=1) == photos.labels(division.test))
    for name, right in hits.items():
        low, high = wilson(sum(right), len(right))
        print(f"{name}: {np.mean(right):.1%} ({low:.1%} to {high:.1%}) of {len(right)} images")


if __name__ == "__main__":
    (evaluation,) = sys.argv[1:]
    options = replace(OPTIONS, protocol="paper" if evaluation == "paper" else "default")
    photos = read_photos(DATA / "msid", options)
    compare_duplicates(photos) if evaluation == "duplicates" else compare_accuracy(photos, options)
