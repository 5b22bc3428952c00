import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import stats

from flowbench import Estimate, Series, statistics
from flowbench.results.statistics import paired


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


def f1(sums):
    hits, errors = sums
    return 2 * hits / (2 * hits + errors)


def simulated_answers(random, n_pictures):
    """Six questions a picture, half of them with the answer yes. Pictures differ in difficulty.

    The plain model is right 75 times in 100. The method mends 40 in 100 of its wrong answers, and
    spoils 5 in 100 of its right ones.
    """
    groups = np.repeat(range(n_pictures), 6)
    is_yes = np.arange(len(groups)) % 2 == 0
    plain = random.random(len(groups)) < random.beta(3, 1, n_pictures)[groups]
    edited = random.random(len(groups)) < np.where(plain, 0.95, 0.4)
    return groups.tolist(), is_yes, plain, edited


@pytest.mark.parametrize("n_pictures", [10, 100])
def test_intervals_cover_the_truth_92_to_98_times_in_100(n_pictures):
    random, covered = np.random.default_rng(0), []
    gain = 0.25 * 0.4 - 0.75 * 0.05
    truths = 0.75, 0.75, gain, gain  # with errors on both labels alike, F1 equals the accuracy
    for _ in range(600):
        groups, is_yes, *sides = simulated_answers(random, n_pictures)
        shares = [statistics.share(right, groups) for right in sides]
        f1s = [statistics.share_of(f1, np.c_[right & is_yes, ~right], groups) for right in sides]
        gains = [paired(edited, plain, is_share=True).estimate for plain, edited in (shares, f1s)]
        estimates = shares[0], f1s[0], *gains
        covered.append(
            [e.low <= truth <= e.high for e, truth in zip(estimates, truths, strict=True)]
        )
    coverage = np.mean(covered, axis=0)
    assert coverage.min() >= 0.92 and coverage.max() <= 0.98


@given(
    st.lists(st.tuples(st.booleans(), st.booleans(), st.integers(0, 11)), min_size=1, max_size=40)
)
@example([(True, False, n) for n in range(5)])
@example([(True, False, n) for n in range(6)])
@example([(True, True, n) for n in range(6)])
@example([(n > 0, False, n) for n in range(5)])
def test_intervals_are_possible_have_a_width_and_agree_with_p(samples):
    after, before, groups = zip(*samples, strict=True)
    edited, plain = statistics.share(after, groups), statistics.share(before, groups)
    difference = paired(edited, plain, is_share=True)
    gain = difference.estimate
    if len(set(groups)) < 5:
        assert (edited.low, gain.low, difference.p) == (None, None, None)
    else:
        assert 0 <= edited.low <= edited.value <= edited.high <= 1 and edited.low < edited.high
        assert -1 <= gain.low <= gain.value <= gain.high <= 1 and gain.low < gain.high
        assert (difference.p < 0.05) == (not gain.low <= 0 <= gain.high)


def test_a_gain_on_every_picture_has_the_p_of_the_sign_test():
    edited, plain = (statistics.share([right] * 7, range(7)) for right in (1, 0))
    assert paired(edited, plain, is_share=True).p == pytest.approx(stats.binomtest(7, 7).pvalue)


def test_a_mean_on_which_all_pictures_agree_has_no_interval_and_keeps_its_curves_band():
    constant, varied = statistics.means([[0.1, n] for n in range(7)], range(7))
    assert constant.low is None and statistics.p_value(constant, range(7)) is None
    assert Series.of("line", [constant, varied]).high == [constant.value, varied.high]


def test_zero_over_zero_is_undefined():
    undefined = statistics.share_of(f1, np.zeros((8, 2)), range(8))
    assert np.isnan(undefined.value) and undefined.low is None


@pytest.mark.parametrize(("count", "verdict"), [(4, "too few samples"), (400, "inconclusive")])
def test_a_null_result_on_many_samples_is_inconclusive(count, verdict):
    difference = statistics.mean([1, -1] * (count // 2), range(count))
    assert statistics.verdict(difference, range(count)) == verdict
