"""The choices of each recipe, shared by the commands and the Python functions."""

from dataclasses import dataclass
from typing import Literal

from edgekit.formats.records import option


@dataclass(frozen=True)
class StressOptions:
    model: Literal["lstm-rf", "lstm-xgboost", "lstm-gru", "lstm-cnn", "resnet-lstm-cnn", "all"] = option(
        "lstm-rf", "What to train."
    )
    label: str = option("label", "The label column.")
    stress_label: str = option("", "The label that means stress, where its word does not tell.")
    window: int = option(30, "Rows in one sample.", least=3)
    features: int = option(10, "How many signals to keep.", least=1)
    epochs: int = option(20, "Rounds, of one local epoch each.", least=1)
    protocol: Literal["default", "paper"] = option("default", "The paper's split lets test windows overlap others.")
    fold: int = option(0, "Which fifth of the data is the test set, from 0 to 4.")
    seed: int = option(0, "Of the split and of training.")


@dataclass(frozen=True)
class DetectorOptions:
    label: str = option("label", "The label column.")
    benign: str = option("", "Every label of harmless flows. By default benign, normal and 0.")
    ignore: str = option("", "Columns to leave out, with commas between them.")
    max_fpr: float | None = option(None, "Choose the threshold on validation data for this false-positive rate.")
    protocol: Literal["default", "paper"] = option("default", "The paper's split lets duplicates reach the test set.")
    epochs: int | None = option(None, "At most. By default the paper's, and more on small data.", least=1)
    batch_size: int | None = option(None, "By default the paper's, and smaller on small data.", least=1)
    learning_rate: float | None = option(None, "By default the paper's, and higher on small data.")
    seed: int = option(0, "Of the split and of training.")

    @property
    def harmless(self) -> list[str]:
        return names_in(self.benign or "benign,normal,0")


@dataclass(frozen=True)
class IdsOptions(DetectorOptions):
    unknown: str = option(
        "Exploits,Fuzzers,Analysis,Backdoor,Shellcode,Worms",
        "Attack families that an evaluation keeps out of training; '' skips it. The deployed model learns all.",
    )


@dataclass(frozen=True)
class TrifusionOptions(DetectorOptions):
    model: Literal["trifusion", "fnn", "cnn", "lstm", "xgboost", "all"] = option("trifusion", "What to train.")
    features: int = option(25, "How many columns to select.", least=2)


@dataclass(frozen=True)
class MpoxOptions:
    members: str = option("resnet50,vgg16,mobilenet,inceptionv3,xception", "The networks that vote.")
    alpha: float = option(1.0, "MobileNet's width: 0.25, 0.5, 0.75 or 1.", least=0.05)
    vote: Literal["hard", "soft", "weighted"] = option("hard", "By labels, by probabilities, or by weighted labels.")
    distill: Literal["none", "mobilenet"] = option("none", "Train this one network on the vote's answers.")
    stages: int = option(4, "Pool the features of this many last resolutions; the paper pools 1.", least=1)
    per_class: int = option(1200, "Augment each class of the training set to about this many images.", least=1)
    epochs: int = option(20, "With the backbones frozen.", least=1)
    fine_tune: int = option(0, "Then at most this many epochs of the whole networks.")
    size: int = option(224, "Images are resized to this many pixels each way.", least=32)
    clahe: float = option(2.0, "The clip limit of contrast equalization; 0 turns it off.")
    protocol: Literal["default", "paper"] = option("default", "The paper splits after augmenting.")
    fold: int = option(0, "Which fifth of the images is the test set, from 0 to 4.")
    seed: int = option(0, "Of the split and of training.")


def names_in(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
