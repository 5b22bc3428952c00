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
    pieces: list[Piece]
    try:
        comparisons = compare_runs(runs, metrics)
    except UsageError:
        raise
    except FlowbenchError as error:  # runs with nothing in common still stand side by side
        pieces = [Table(title="No comparison", caption=str(error), columns=[], rows=[])]
    else:
        sweeps = [chart for comparison in comparisons for chart in sweep_charts(comparison)]
        pieces = [*comparison_tables(comparisons), *sweeps]
    return [*pieces, *joint_curves(runs)]
