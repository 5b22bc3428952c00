"""A task's metrics on some answers, and their paired differences from other answers."""

import logging
import math
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property

from flowbench.host.task import Task
from flowbench.results import statistics
from flowbench.results.records import MEAN_SCORE, Outcome, Record, overall
from flowbench.results.statistics import Difference, Estimate

log = logging.getLogger("flowbench")
MOST_BLOCKS = 100
"""How often a task is asked for its metrics again. More pictures are left out several at a time."""


class ScoredAnswers:
    """The answers of one method. `records` are samples that did not fail."""

    def __init__(self, task: Task, records: Sequence[Record]) -> None:
        self.task, self.records = task, records
        self._groups = {record.group for record in records}

    @cached_property
    def metrics(self) -> dict[str, Estimate]:
        return {
            name: value.within(0.0, 1.0) if self.task.is_share(name) else value
            for name, value in self.task.metrics(self.records).items()
        }

    @cached_property
    def mean_score(self) -> Estimate | None:
        scored = [record for record in self.records if record.score is not None]
        if not scored:
            return None
        scores = [record.score or 0.0 for record in scored]
        average = statistics.share if self._scores_are_shares else statistics.mean
        return average(scores, [record.group for record in scored])

    def differences(self, plain: "ScoredAnswers", names: Iterable[str]) -> dict[str, Difference]:
        """How each named metric differs from that of `plain`, which has the same samples."""
        return {name: self._difference(plain, name) for name in names}

    def score_difference(self, plain: "ScoredAnswers") -> Difference | None:
        if self.mean_score is None or plain.mean_score is None:
            return None
        is_share = self._scores_are_shares and plain._scores_are_shares
        return statistics.paired(self.mean_score, plain.mean_score, is_share=is_share)

    def outcome(self, plain: "ScoredAnswers") -> Outcome:
        """These answers beside `plain`, which has the same samples in the same order."""
        differences = self.differences(plain, overall(self.metrics))
        in_score = self.score_difference(plain)
        fixed, broken = self.changes(plain)
        return Outcome(
            n=len(self.records),
            metrics=self.metrics,
            difference=in_score.estimate if in_score else None,
            differences={name: difference.estimate for name, difference in differences.items()},
            fixed=fixed,
            broken=broken,
            n_unreadable=self.n_unreadable,
            n_cut_off=self.n_cut_off,
        )

    def changes(self, plain: "ScoredAnswers") -> tuple[int, int]:
        """How many wrong answers of `plain` are right here, and how many right ones are wrong."""
        changes = [
            after.change_from(before)
            for before, after in zip(plain.records, self.records, strict=True)
        ]
        return changes.count("fixed"), changes.count("broken")

    @property
    def n_unreadable(self) -> int:
        return sum(record.unreadable for record in self.records)

    @property
    def n_cut_off(self) -> int:
        return sum(record.cut_off for record in self.records)

    @cached_property
    def _scores_are_shares(self) -> bool:
        in_range = all(0 <= (record.score or 0) <= 1 for record in self.records)
        return in_range and self.task.is_share(MEAN_SCORE)

    def _difference(self, plain: "ScoredAnswers", name: str) -> Difference:
        sides = self, plain
        values = [side.metrics.get(name, Estimate(math.nan)) for side in sides]
        # Estimates from `flowbench.statistics` bring their replicates. Others are computed here.
        if not all(value.replicates and set(value.replicates) <= self._groups for value in values):
            values = [
                value.with_replicates(side._replicates(name))
                for side, value in zip(sides, values, strict=True)
            ]
        return statistics.paired(*values, is_share=self.task.is_share(name))

    def _replicates(self, name: str) -> dict[Hashable, float]:
        return {
            block: metrics[name].value if name in metrics else math.nan
            for block, metrics in enumerate(self._metrics_without_each_block)
        }

    @cached_property
    def _metrics_without_each_block(self) -> list[dict[str, Estimate]]:
        # A task that needs its data may run outside programs, or a paid judge, for each call.
        if self.task.metrics_need_data or len(self._groups) < statistics.FEWEST_GROUPS:
            return []
        block_of = {group: n % MOST_BLOCKS for n, group in enumerate(sorted(self._groups))}
        try:
            return [
                self.task.metrics([r for r in self.records if block_of[r.group] != block])
                for block in range(min(len(block_of), MOST_BLOCKS))
            ]
        except Exception as error:  # such as a division by 0, once a picture is left out
            log.warning("The task's metrics fail on a part of the samples: %r", error)
            return []
