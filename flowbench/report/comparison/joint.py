"""The pieces that a report on several runs begins with."""

from collections.abc import Sequence

from flowbench.errors import FlowbenchError, UsageError
from flowbench.report.comparison.curves import joint_curves
from flowbench.report.comparison.results import compare_runs
from flowbench.report.comparison.sweep import sweep_charts
from flowbench.report.comparison.tables import comparison_tables
from flowbench.results.pieces import Piece, Table
from flowbench.results.run import Run


def joint_pieces(runs: Sequence[Run], metrics: Sequence[str] = ()) -> list[Piece]:
    """The table of values, then the figures, then the long tables."""
    try:
        comparisons = compare_runs(runs, metrics)
    except UsageError:
        raise
    except FlowbenchError as error:  # runs with nothing in common still stand side by side
        reason = Table(title="No comparison", caption=str(error), columns=[], rows=[])
        return [reason, *joint_curves(runs)]
    sweeps = [chart for comparison in comparisons for chart in sweep_charts(comparison)]
    values, *details = comparison_tables(comparisons)
    return [values, *sweeps, *joint_curves(runs), *details]
