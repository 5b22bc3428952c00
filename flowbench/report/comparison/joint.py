"""What a report on several runs begins with."""

from collections.abc import Sequence

from flowbench.errors import FlowbenchError, UsageError
from flowbench.host.probe import Overview
from flowbench.report.captions import sentences
from flowbench.report.comparison.curves import joint_curves
from flowbench.report.comparison.results import Comparison, compare_runs
from flowbench.report.comparison.sweep import sweep_charts
from flowbench.report.comparison.tables import comparison_tables
from flowbench.results.run import Run
from flowbench.results.words import counted


def joint_overview(runs: Sequence[Run], metrics: Sequence[str] = ()) -> Overview:
    """The table of values, then the figures, then the long tables."""
    try:
        comparisons = compare_runs(runs, metrics)
    except UsageError:
        raise
    except FlowbenchError as error:  # runs with nothing in common still stand side by side
        return Overview(pieces=joint_curves(runs), result=f"There is no comparison. {error}")
    sweeps = [chart for comparison in comparisons for chart in sweep_charts(comparison)]
    values, *details = comparison_tables(comparisons)
    result = sentences(f"This page sets {len(runs)} runs side by side.", *map(_result, comparisons))
    return Overview(pieces=[values, *sweeps, *joint_curves(runs), *details], result=result)


def _result(comparison: Comparison) -> str:
    """Which runs differ from the first by more than chance, in the first metric."""
    first, *others = comparison.methods
    if not others:
        return ""
    metric = next(iter(comparison.headings))
    differences = {method.name: method.differences[metric] for method in others}
    on = f"On {counted(comparison.n_samples, 'sample')} of {comparison.benchmark}"
    if all(difference.p is None for difference in differences.values()):
        return f"{on}, the differences in {metric} have no interval, so they may be chance."
    beyond = [
        f"{'higher' if difference.estimate.value > 0 else 'lower'} with {name}"
        for name, difference in differences.items()
        if difference.p is not None and difference.p < 0.05
    ]
    if not beyond:
        return f"{on}, no run's {metric} differs from that of {first.name} by more than chance."
    return f"{on}, {metric} is {' and '.join(beyond)} than with {first.name}, beyond chance."
