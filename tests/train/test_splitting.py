"""The splits that the recipes share."""

import numpy as np

from edgekit.train.splitting import FOLDS, Side, by_fold, by_share

STRATA = np.tile([0, 0, 0, 1], 40)


def counts(sides, stratum):
    return np.bincount(sides[stratum == STRATA]).tolist()


def test_shares_hold_within_each_stratum():
    sides = by_share(STRATA, 0, validation=0.15, test=0.25)
    assert counts(sides, 0) == [72, 18, 30] and counts(sides, 1) == [24, 6, 10]
    assert (sides != by_share(STRATA, 1, validation=0.15, test=0.25)).any()


def test_each_sample_is_tested_in_one_fold_and_validates_the_fold_before():
    folds = np.array([by_fold(STRATA, 0, fold) for fold in range(FOLDS)])
    assert ((folds == Side.TEST).sum(axis=0) == 1).all() and counts(folds[0], 1) == [24, 8, 8]
    np.testing.assert_array_equal(folds[:-1] == Side.VALIDATION, folds[1:] == Side.TEST)


def test_a_smaller_validation_part_leaves_the_test_part_alone():
    sides = by_fold(STRATA, 0, 2, validate_every=8)
    assert counts(sides, 0) == [84, 12, 24] and counts(sides, 1) == [28, 4, 8]
    np.testing.assert_array_equal(sides == Side.TEST, by_fold(STRATA, 0, 2) == Side.TEST)
