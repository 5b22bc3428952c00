"""The curves that several runs each drew, in one figure."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from flowbench.report.comparison.names import run_names
from flowbench.results.pieces import Curves, Series
from flowbench.results.records import Manifest
from flowbench.results.run import Run


class _Drawn(NamedTuple):
    run_name: str
    manifest: Manifest
    curves: Curves


def joint_curves(runs: Sequence[Run]) -> list[Curves]:
    """Each main chart with a panel for each run and, for several checkpoints, an overlay too."""
    twins: dict[tuple[str, ...], list[_Drawn]] = defaultdict(list)
    for name, run in zip(run_names(runs), runs, strict=True):
        for piece in run.summary.pieces:
            if isinstance(piece, Curves) and (piece.headline or not piece.figure):
                chart = piece.title, piece.x_label, piece.y_label
                twins[chart].append(_Drawn(name, run.manifest, piece))
    panels = []
    for drawn in twins.values():
        if len(drawn) > 1:
            panels += [replace(d.curves, title=d.run_name, figure=d.curves.title) for d in drawn]
            panels += _by_relative_depth(drawn)
    return panels


def _by_relative_depth(drawn: Sequence[_Drawn]) -> list[Curves]:
    """A panel for each of the chart's lines, and in it a line for each run."""
    chart = drawn[0].curves
    checkpoints = {d.manifest.checkpoint.revision for d in drawn if d.manifest.checkpoint}
    if chart.x_label.casefold() != "layer" or len(checkpoints) < 2:
        return []
    lines: dict[str, list[Series]] = defaultdict(list)
    for run_name, manifest, curves in drawn:
        depth = manifest.checkpoint.depth if manifest.checkpoint else 0
        for line in curves.series:
            layers = line.x or curves.x
            last = max(depth - 1, *layers, 1)
            lines[line.name].append(replace(line, name=run_name, x=[x / last for x in layers]))
    return [
        Curves(
            title=name,
            figure=f"{chart.title}, by relative depth",
            caption="A line for each run, with its model's layers stretched to the same width.",
            x=[0, 1],
            series=series,
            x_label="Relative depth (first layer 0, last 1)",
            y_label=chart.y_label,
        )
        for name, series in lines.items()
    ]
