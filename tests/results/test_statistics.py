import numpy as np
import pytest
from scipy import stats

from flowbench import Estimate, statistics


def test_with_one_sample_a_cluster_it_is_the_t_test():
    values = np.random.default_rng(0).normal(0.3, 1, 20)
    found, expected = statistics.mean(values, range(20)), stats.ttest_1samp(values, 0)
    assert (found.low, found.high) == pytest.approx(expected.confidence_interval())
    assert statistics.p_value(found, range(20)) == pytest.approx(expected.pvalue)


def test_repeating_a_pictures_questions_adds_no_certainty():
    values = [0, 1, 1, 0, 1, 1]
    once, repeated = (
        statistics.mean(values, range(6)),
        statistics.mean(values * 18, [*range(6)] * 18),
    )
    assert (repeated.low, repeated.high) == pytest.approx((once.low, once.high))


def test_the_interval_covers_the_truth_on_clustered_samples():
    random, groups, covered = np.random.default_rng(1), np.repeat(range(25), 6), []
    for _ in range(400):
        found = statistics.share(
            random.random(150) < random.beta(3, 1, 25)[groups], groups.tolist()
        )
        covered.append(found.low <= 0.75 <= found.high)
    assert 0.92 < np.mean(covered) < 0.99


def test_all_right_keeps_a_width_and_one_picture_has_none():
    wilson = stats.binomtest(10, 10).proportion_ci(method="wilson")
    assert statistics.share([1] * 10, range(10)).low == pytest.approx(wilson.low)
    assert statistics.share([1, 0], "aa") == Estimate(0.5)
