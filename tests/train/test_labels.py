"""Which label is the condition to detect."""

import pytest

from edgekit import InputError
from edgekit.train.labels import calm_then_stress


@pytest.mark.parametrize(
    "classes",
    [(0, 1), (2, 10), ("unstressed", "stress"), ("not_stressed", "stressed"), ("relaxed", "exam"), ("no", "yes")],
    ids=str,
)
def test_stress_is_the_second_class_however_its_word_sorts(classes):
    assert calm_then_stress(sorted(map(str, classes)), "") == classes


def test_words_that_do_not_tell_are_listed_until_the_user_says():
    with pytest.raises(InputError, match=r"'a', 'b' means stress.*--stress-label"):
        calm_then_stress(["a", "b"], "")
    with pytest.raises(InputError, match="--stress-label"):
        calm_then_stress(["a", "b"], "c")
    assert calm_then_stress(["a", "b"], "A") == ("b", "a")
