import pytest

import flowbench
from flowbench import Estimate, Probe, Record, in_words
from flowbench.report.comparison.joint import joint_overview
from flowbench.report.opening import explanation_of, opening
from made_runs import asked, made_run, scored, yes_or_no


def opening_of(run):
    return opening(run, explanation_of(run))


@pytest.mark.parametrize(
    ("n_fixed", "n", "ending"),
    [
        (8, 10, "+80.0 points (95% interval 49.8 to 100.0, from 10 pictures), which is more than"),
        (
            1,
            10,
            "+10.0 points (95% interval -12.6 to 32.6, from 10 pictures), which may be chance.",
        ),
        (1, 2, "+50.0 points (from 2 pictures, too few for an interval)."),
    ],
)
def test_the_opening_gives_the_change_with_its_certainty(tmp_path, n_fixed, n, ending):
    """The intervals are those of scipy's one-sample t test."""
    results = [asked(i, i, probe={}, baseline=yes_or_no(i >= n_fixed, True)) for i in range(n)]
    assert f"changes accuracy by {ending}" in opening_of(made_run(tmp_path / "run", results))


def test_a_probe_that_cannot_explain_itself_is_told_by_its_docstring(tmp_path, caplog):
    class Mute(Probe):
        """Hides the sky."""

        name = "mute"

        def explain(self):
            return "no explanation"

    run = made_run(tmp_path / "run", [asked(0, 0, probe={})], probe=Mute())
    assert opening_of(run).startswith(
        "The probe mute was run. Hides the sky. The accuracy is 100.0%"
    )
    assert "could not explain itself" in caplog.text


def test_several_runs_open_with_those_that_differ_beyond_chance(tmp_path):

    replies = {"a": [0] * 10, "b": [1] * 9 + [0], "c": [1] + [0] * 9}
    runs = [flowbench.load_run(scored(tmp_path / name, own)) for name, own in replies.items()]
    assert "accuracy is higher with b than with a, beyond chance" in joint_overview(runs).result
    assert "no run's accuracy differs" in joint_overview(runs[::2]).result


def test_samples_without_media_are_not_called_pictures():
    records = [Record(id=str(n), group=str(n)) for n in range(6)]
    assert in_words(Estimate(3.0), records, "%") == "3.0% (from 6 samples, with no interval)"
