"""The sentences that open a run's overview: what was done, and what was found."""

import math
from collections.abc import Sequence

from flowbench.host.overview import checked_explanation
from flowbench.host.run_plugins import method_of, probe_of
from flowbench.report import captions
from flowbench.report.cells import in_shown_units
from flowbench.results.pieces import Explanation
from flowbench.results.records import MEAN_SCORE, Outcome, Record, Summary
from flowbench.results.run import Run
from flowbench.results.statistics import Estimate
from flowbench.results.words import counted_media, in_words

TERMS = {
    "baseline": "the model as it is, on the same samples",
    "fixed": "answers that were wrong and became right",
    "broken": "answers that were right and became wrong",
    "unreadable": "replies in which the task found no answer; they count as wrong",
}
"""The words of the tables that every run has."""


def explanation_of(run: Run) -> Explanation:
    """The one that was saved with the run or, if there is none, that of the probe at hand."""
    if run.manifest.model is None:
        return Explanation("Saved answers were scored; no model was run.")
    if run.summary.explanation:
        return run.summary.explanation
    if probe := probe_of(run):
        return checked_explanation(probe, method_of(run))
    return Explanation(f"The model answered under the probe {run.manifest.plugin}.")


def opening(run: Run, explanation: Explanation) -> str:
    under = run.summary.under
    return captions.sentences(
        f"The model was first changed by {under}." if under else "",
        explanation.intervention,
        f"The method is from {explanation.paper}." if explanation.paper else "",
        run.summary.result or _result(run),
    )


def _signed(difference: Estimate, records: Sequence[Record], unit: str) -> str:
    return "+" * (difference.value > 0) + in_words(difference, records, unit)


def _beyond_chance(difference: Estimate) -> str:
    """A clause on what the interval says. Empty if there is none."""
    if difference.low is None or difference.high is None:
        return ""
    is_chance = difference.low <= 0 <= difference.high
    return ", which may be chance" if is_chance else ", which is more than chance would explain"


def _result(run: Run) -> str:
    """From the scores alone, for a probe that does not put its result into words."""
    summary, records = run.summary, run.answered
    if not records:
        return "No sample was answered, so there is no result."
    if not summary.metrics:
        return f"The replies on {counted_media(records)} have no reference, so they are not scored."
    metric, value = next(iter(summary.metrics.items()))
    if summary.effect and run.probed and (change := _change(summary, summary.effect, metric)):
        name, difference, unit = change
        words = _signed(difference, records, unit)
        return f"Here it changes {name} by {words}{_beyond_chance(difference)}."
    changes = {
        condition: change
        for condition, outcome in summary.conditions.items()
        if (change := _change(summary, outcome, metric))
    }
    if changes:
        largest = max(changes, key=lambda condition: abs(changes[condition][1].value))
        name, difference, unit = changes[largest]
        words = _signed(difference, [r for r in records if largest in r.conditions], unit)
        if len(changes) == 1:
            return f"Under “{largest}”, {name} changes by {words}{_beyond_chance(difference)}."
        return f"Of {len(changes)} conditions, “{largest}” changes {name} most, by {words}."
    is_share = summary.is_share(metric)
    words = in_words(in_shown_units(value, is_share=is_share), records, "%" * is_share)
    unprobed = summary.n_probed == 0 and run.manifest.model is not None
    return f"{'No sample was probed, and the' if unprobed else 'The'} {metric} is {words}."


def _change(summary: Summary, outcome: Outcome, metric: str) -> tuple[str, Estimate, str] | None:
    """The paired difference in `metric`, or else in the mean score: its name, value and unit."""
    name = metric if metric in outcome.differences else MEAN_SCORE
    difference = outcome.differences.get(metric, outcome.difference)
    if difference is None or math.isnan(difference.value):
        return None
    is_share = summary.is_share(name)
    return name, in_shown_units(difference, is_share=is_share), " points" * is_share
