"""Tell from their words which labels mean the condition to detect, where users have not said."""

import re
from collections.abc import Collection

from edgekit.errors import InputError, listing
from edgekit.inputs.schema import Label, match_labels, plain_label

_NEGATION = re.compile(r"(no|non|not|without)\b|(no|non|not|un)(stress|attack|malicious|anomal)")
_HARMLESS = re.compile(r"\b(benign|normal|legit|harmless|clean)")
# The families of the public flow data sets, and the usual words for an attack.
_ATTACK = re.compile(
    r"attack|malic|malware|anomal|abnormal|intrus|threat|suspicious|dos\b|\bd?r?dos|denial|flood|scan|probe|sweep|recon"
    r"|exploit|fuzz|analysis|backdoor|shell|worm|generic|bot|brute|patator|password|inject|xss|sql|infilt|exfilt|theft"
    r"|keylog|heartbleed|mitm|spoof|ransom|trojan|mirai|phish|\b(r2l|u2r|bad)\b"
)
_CALM = re.compile(r"calm|relax|rest|baseline|neutral|normal|^(low|off|n|none|negative)$")
_STRESS = re.compile(r"stress|tense|anxi|panic|arous|abnormal|^(high|on|y|yes|positive)$")


def _normalized(label: Label) -> str:
    return re.sub(r"[\W_]+", " ", str(label).casefold()).strip()


def _is_attack(label: str) -> bool:
    if not isinstance(plain_label(label), str):
        return True  # any number but the harmless one
    return bool(_ATTACK.search(_normalized(label))) and not _NEGATION.match(_normalized(label))


def check_attacks(labels: Collection[str], benign: Collection[str], told: bool) -> None:
    """Every label outside `benign` will be trained as an attack. Unless the user has `told` which are harmless,
    each must read as one, or be the only other label."""
    others = [label for label, at in zip(labels, match_labels(list(labels), list(benign)), strict=True) if at < 0]
    doubtful = [label for label in others if _HARMLESS.search(_normalized(label)) and not _is_attack(label)]
    if not told and len(set(map(plain_label, others))) > 1:
        doubtful = [label for label in others if not _is_attack(label)]
    if doubtful:
        raise InputError(
            f"cannot tell whether flows labelled {listing(sorted(doubtful))} are harmless or attacks. "
            f"Name every harmless label with --benign; the labels are {listing(sorted(labels))}"
        )


def _stress_level(label: str) -> int:
    """1 for stress, -1 for calm and 0 for a word that does not tell."""
    if _NEGATION.match(_normalized(label)):
        return -1
    if _STRESS.search(_normalized(label)):
        return 1
    return -1 if _CALM.search(_normalized(label)) else 0


def calm_then_stress(labels: list[str], stress: str) -> tuple[Label, ...]:
    """The two labels in the order of the classes. Of two numbers, the higher is stress."""
    plain = list(map(plain_label, labels))
    if stress:
        levels: list[float] = [label == plain_label(stress) for label in plain]
    elif any(isinstance(label, str) for label in plain):
        levels = list(map(_stress_level, labels))
    else:
        levels = list(map(float, plain))
    if levels[0] == levels[1]:
        raise InputError(f"cannot tell which of the labels {listing(labels)} means stress; name it with --stress-label")
    return tuple(plain if levels[0] < levels[1] else reversed(plain))
