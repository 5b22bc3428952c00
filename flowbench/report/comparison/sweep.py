"""Each metric against the value of the one option in which a probe's runs differ."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from flowbench.report.comparison.results import Comparison, Method
from flowbench.report.comparison.settings import (
    CODE,
    DATA,
    MODEL,
    SAMPLE_COUNTS,
    Setting,
    differing_settings,
    value_texts,
)
from flowbench.results.pieces import Bars, Curves, Piece, Series


def sweep_charts(comparison: Comparison) -> list[Piece]:
    """A panel for each metric: curves over numbers, or else bars.

    Runs of other probes, such as the baseline, stand beside the swept ones as flat lines or bars.
    """
    [(probe, _)] = Counter(m.run.manifest.plugin for m in comparison.methods).most_common(1)
    swept = [method for method in comparison.methods if method.run.manifest.plugin == probe]
    others = [method for method in comparison.methods if method.run.manifest.plugin != probe]
    if not (option := _swept_option(swept)):
        return []
    setting, values = option
    labels = value_texts(setting, values)
    are_numbers = all(type(value) in (int, float) for value in values)
    if are_numbers:
        swept = [swept[values.index(value)] for value in sorted(values)]

    charts: list[Piece] = []
    for metric, heading in comparison.headings.items():
        shared: dict[str, Any] = {
            "title": metric,
            "figure": f"{comparison.benchmark} by {setting.name}",
            "caption": f"Each metric against {setting.name}, in which alone these runs differ.",
            "x_label": setting.name,
            "y_label": heading,
        }
        points = [method.values[metric] for method in swept]
        if are_numbers:
            flat = [Series(m.name, [m.values[metric].value] * len(values)) for m in others]
            charts.append(
                Curves(x=sorted(values), series=[Series.of(probe, points), *flat], **shared)
            )
        else:
            names = [*labels, *(method.name for method in others)]
            points += [method.values[metric] for method in others]
            charts.append(Bars(labels=names, values=points, **shared))
    return charts


def _swept_option(methods: Sequence[Method]) -> tuple[Setting, list[Any]] | None:
    """The only setting that differs, if each run has a value of its own."""
    differing = differing_settings([method.run for method in methods])
    # These only say where the samples came from, and all runs are scored on the same ones.
    options = [s for s in differing if s not in (*SAMPLE_COUNTS, DATA) and s.flag != CODE]
    if len(options) != 1 or options == [MODEL]:
        return None
    values = list(differing[options[0]].values())
    return (options[0], values) if len(set(map(repr, values))) == len(methods) else None
