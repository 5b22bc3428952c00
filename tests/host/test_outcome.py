import math

import numpy as np
import pytest
from scipy import stats

from flowbench import Estimate, Task, statistics
from flowbench.host.outcome import ScoredAnswers
from made_runs import yes_no_records


class SaysYes(Task):
    """A plugin's metrics, which are not the mean score: with and without an interval."""

    def metrics(self, records):
        said = [record.reading == "yes" for record in records]
        return {
            "bare": Estimate(float(np.mean(said))),
            "own_clusters": statistics.mean(said, range(len(said))),
            "clustered": statistics.share(said, [record.group for record in records]),
        }


@pytest.mark.parametrize("metric", ["bare", "own_clusters", "clustered"])
def test_a_plugins_metric_gets_its_own_paired_t_test(metric):
    before, after, truth = np.random.default_rng(0).random((3, 30)) < [[0.3], [0.7], [0.5]]
    plain, edited = (
        ScoredAnswers(SaysYes(), yes_no_records(said, truth, range(30))) for said in (before, after)
    )
    difference = edited.differences(plain, [metric])[metric]
    expected = stats.ttest_rel(1.0 * after, 1.0 * before)
    assert difference.p == pytest.approx(expected.pvalue)
    assert difference.estimate.low == pytest.approx(expected.confidence_interval().low)


def test_a_metric_that_one_side_lacks_has_an_undefined_difference():
    answers = ScoredAnswers(SaysYes(), yes_no_records([1] * 6, [1] * 6, range(6)))
    difference = answers.differences(answers, ["absent"])["absent"]
    assert math.isnan(difference.estimate.value) and difference.p is None


def test_a_plugins_share_stays_inside_0_and_1():
    answers = ScoredAnswers(SaysYes(), yes_no_records([1] * 5 + [0], [1] * 6, range(6)))
    assert answers.metrics["own_clusters"].high == 1
