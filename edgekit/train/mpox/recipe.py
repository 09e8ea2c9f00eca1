"""Train the members, let them vote, and write the run."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.formats.run_folder import RUN
from edgekit.importers.chain import Chain
from edgekit.inputs.schema import Task, Vote
from edgekit.report import training
from edgekit.report.metrics import scores, with_intervals
from edgekit.train import core, runs
from edgekit.train.mpox import backbones
from edgekit.train.mpox.members import Member, train_member
from edgekit.train.mpox.photos import Division, Photos, divide, read_photos
from edgekit.train.mpox.report import MPOX
from edgekit.train.options import MpoxOptions
from edgekit.train.splitting import Part, Splits

log = logging.getLogger(__name__)
NOTICE = "A research screening aid, not a diagnosis."
_TIE_BREAK = 1e-3  # of a member's weight goes by its probabilities
_TEMPERATURE = 3
_CHECK_IMAGES = 400
_CALIBRATION_IMAGES = 300


def votes(members: Sequence[Member], truth: np.ndarray) -> dict[str, Vote]:
    """A weight is the log-odds of a member's validation accuracy, which is best for independent voters."""
    hits = np.array([(member.outputs["validation"].argmax(axis=1) == truth).sum() for member in members])
    others = members[0].outputs["validation"].shape[1] - 1
    weights = np.maximum(np.log(others * (hits + 1) / (len(truth) - hits + 1)), 0.01)
    return {"hard": Vote((), _TIE_BREAK), "soft": Vote((), 1), "weighted": Vote(tuple(weights.tolist()), _TIE_BREAK)}


def train_members(
    networks: dict[str, Any], photos: Photos, division: Division, options: MpoxOptions, checkpoints: Path
) -> dict[str, Member]:
    targets = np.eye(len(photos.classes))[photos.labels(division.train)]
    return {
        name: train_member(name, backbone, photos, division, targets, options, checkpoints)
        for name, backbone in networks.items()
    }


def distil(
    teachers: Sequence[Member],
    backbone: Any,
    photos: Photos,
    division: Division,
    options: MpoxOptions,
    checkpoints: Path,
) -> Member:
    """The student learns the members' softened probabilities, and its own are then sharpened by as much."""
    softened = np.array([member.outputs["train"] for member in teachers]) ** (1 / _TEMPERATURE)
    targets = (softened / softened.sum(axis=2, keepdims=True)).mean(axis=0)
    whole = replace(options, fine_tune=options.fine_tune or 3)
    return train_member("distilled", backbone, photos, division, targets, whole, checkpoints, _TEMPERATURE)


def _splits(photos: Photos, division: Division) -> tuple[Splits, str]:
    """The gate needs more images than are held back, so augmented copies make up the number."""
    held = division.validation
    extra = np.resize(held, (max(_CHECK_IMAGES - len(held), 0), 2))
    extra[:, 1] += 1 + np.arange(len(extra)) // len(held)
    calibration = np.random.default_rng(0).permutation(division.train)[:_CALIBRATION_IMAGES]
    check = np.concatenate([np.random.default_rng(0).permutation(held)[:_CHECK_IMAGES], extra])
    test = Part(photos.raw(division.test), photos.labels(division.test))  # as a user would pass them
    description = "held-back images"
    if len(extra):
        description += f", {len(extra)} of them augmented copies"
    return Splits(photos.part(calibration), photos.part(check), test), description


def _notes(photos: Photos, options: MpoxOptions, sources: dict[str, str], voters: int) -> list[str]:
    notes = [NOTICE]
    if options.distill != "none":
        notes.append(f"The run converts as the distilled {options.distill}; its teachers are in models/vote.")
    if voters > 1:
        ties = "" if options.vote == "soft" else " A tie goes to the tied class with the highest mean probability."
        notes.append(f"The vote is {options.vote}.{ties}")
    if untrained := [name for name, source in sources.items() if source == backbones.RANDOM]:
        notes.append(f"Started from random weights: {', '.join(untrained)}.")
    if options.protocol == "paper":
        return [*notes, "Under the paper's protocol: test images are augmented copies of training images."]
    return [
        *notes,
        f"{len(photos.pairs)} pair(s) of images show the same photograph, and no pair crosses the split. "
        f"{len(photos.conflicts)} of them have two labels and are left out.",
    ]


def train(folder: Path, output: Path, options: MpoxOptions, weights: Sequence[str] = ()) -> dict[str, Any]:
    names = backbones.member_names(options)
    student = None if options.distill == "none" else options.distill
    sources = backbones.sources([*names, student] if student else names, weights)
    RUN.check_replaceable(output)
    networks = {name: backbones.backbone(name, source, options) for name, source in sources.items()}
    photos = read_photos(folder, options)
    division = divide(photos, options)
    task = Task("probabilities", ((len(photos.classes),),), photos.classes, notice=NOTICE)
    truth = photos.labels(division.test)
    splits, check_data = _splits(photos, division)
    photographs = min(len(np.unique(division.validation[:, 0])), _CHECK_IMAGES)

    with core.checkpoints_for(output) as checkpoints, RUN.create(output) as stage:
        members = train_members({name: networks[name] for name in names}, photos, division, options, checkpoints)
        voters = list(members.values())
        kinds = votes(voters, photos.labels(division.validation)) if len(voters) > 1 else {}
        outputs = {name: member.outputs["test"] for name, member in members.items()}
        outputs |= {f"{kind} vote": vote.shares([outputs[name] for name in names]) for kind, vote in kinds.items()}
        if student:
            members["distilled"] = distil(voters, networks[student], photos, division, options, checkpoints)
            outputs["distilled"] = members["distilled"].outputs["test"]

        models = {name: {"test": with_intervals(scores(task, y, truth))} for name, y in outputs.items()}
        charts = [training.class_curves(name, photos.classes, y, truth) for name, y in outputs.items()]
        for name, member in members.items():
            models[name]["history"] = member.history
            charts.append(training.learning_curve(f"{name}: learning", member.history))
        shared = {
            "models": models,
            "notes": _notes(photos, options, sources, len(voters)),
            "duplicates": {"pairs": photos.named(photos.pairs), "conflicts": photos.named(photos.conflicts)},
            "test_images": sorted({photos.names[image] for image, _ in division.test}),
        }

        def write(place: Path, name: str, chosen: Sequence[Member], vote: Vote) -> dict[str, Any]:
            log.info(f"Recording the answers of {name} on {len(splits.validation.y)} {check_data}")
            trained = runs.Trained(photos.schema, task, [Chain((), member.network) for member in chosen], vote)
            metrics = {"test": models[name]["test"]} | shared
            pipeline = runs.write_pipeline(place, trained, splits, check_data=check_data, check_groups=photographs)
            runs.write_index(place, output.name, MPOX, metrics, pipeline, charts)
            return metrics

        name = f"{options.vote} vote" if kinds else names[0]
        metrics = write(stage / "models/vote" if student else stage, name, voters, kinds.get(options.vote, Vote()))
        return write(stage, "distilled", [members["distilled"]], Vote()) if student else metrics
