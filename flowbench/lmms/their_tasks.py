"""`--task lmms:NAME`: one of lmms-eval's tasks or groups, with its own prompts and metrics."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from pydantic import Field, PositiveInt

from flowbench.errors import UsageError
from flowbench.host.hookspecs import hookimpl
from flowbench.host.task import Task
from flowbench.inputs.options import unknown
from flowbench.inputs.sample import Sample, Score
from flowbench.lmms.catalogue import Entry, load_entry
from flowbench.lmms.documents import read_samples
from flowbench.lmms.group_metrics import group_metrics
from flowbench.lmms.scorer import Scorer
from flowbench.results.records import Keep, Record
from flowbench.results.statistics import Estimate


class LmmsTask(Task):
    """One of lmms-eval's tasks or groups. --data takes a copy of its files on the hub."""

    name = "lmms"
    is_benchmark = False
    metrics_need_data = True

    max_new_tokens: PositiveInt | None = None  # type: ignore[assignment]
    """The longest reply, in tokens. By default the task's own limit."""
    metric: str | None = None
    """Which of its metrics is a sample's score. By default the first that has one."""
    frames: int = Field(8, ge=1, le=512)
    """The most frames of a video."""
    greedy: bool = False
    """Decode greedily, whatever the task's own generation settings say."""
    allow_judge: bool = False
    """Let the task send questions and answers to an outside judge."""

    _name: str = ""
    _entry: Entry
    _scorers: dict[str | None, Scorer]
    """By a sample's category, which is its task's name in a group and otherwise None."""
    _first_of_each_task: list[Sample]

    def member(self, name: str) -> Self:
        self._name = name
        return self

    def is_share(self, metric: str) -> bool:
        return False

    def samples(self, data: Path | None) -> Iterator[Sample]:
        if not self._name:
            raise UsageError("Name one of lmms-eval's tasks, as in --task lmms:pope.")
        self._entry, tasks = load_entry(self._name, data, allow_judge=self.allow_judge)
        self._scorers = {
            name if self._entry.members else None: Scorer(task, self.metric)
            for name, task in tasks.items()
        }
        if self.metric and not any(scorer.score_metrics for scorer in self._scorers.values()):
            names = {name for scorer in self._scorers.values() for name in scorer.metric_names}
            raise UsageError(unknown(f"metric of {self._name}", self.metric, names))
        for category, scorer in self._scorers.items():
            for sample in read_samples(scorer.task, self.frames, greedy=self.greedy):
                yield replace(
                    sample,
                    id=f"{category}-{sample.id}" if category else sample.id,
                    category=category,
                    prompt=self.prompt(question=sample.prompt),
                    max_new_tokens=self.max_new_tokens or sample.max_new_tokens,
                )

    def prepare(self, samples: Sequence[Sample]) -> None:
        self._first_of_each_task = list({s.category: s for s in reversed(samples)}.values())

    def check_keep(self, keep: Keep) -> None:
        scores = (self.score(sample, "A").value for sample in self._first_of_each_task)
        if keep != "all" and all(score is None for score in scores):
            raise UsageError(
                f"lmms:{self._name} scores whole runs, not single samples, so --keep {keep} cannot "
                "tell right from wrong. Use --keep all."
            )

    def score(self, sample: Sample, reply: str) -> Score:
        index = int(sample.id.rpartition("-")[2])
        return self._scorers[sample.category].score(index, sample, reply)

    def metrics(self, records: Sequence[Record]) -> dict[str, Estimate]:
        """A single task's own metrics follow our `accuracy`, if its samples' scores are one."""
        if self._entry.members:
            return group_metrics(self._entry, self._scorers, records)
        estimates = self._scorers[None].metrics(records)
        headline = self.metric or next(iter(estimates), "")
        in_range = all(0 <= (record.score or 0) <= 1 for record in records)
        is_accuracy = in_range and re.search("acc|exact_match|relaxed", headline)
        return (super().metrics(records) if is_accuracy else {}) | estimates


@hookimpl
def flowbench_tasks() -> list[type[Task]]:
    return [LmmsTask]
