from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from flowbench import Estimate, Record, Row, Sample, Task
from flowbench_tasks.kinds.multiple_choice import MultipleChoice
from flowbench_tasks.metrics.categories import by_category
from flowbench_tasks.sources.hub import hub_rows
from flowbench_tasks.sources.options import split_options


class MMStar(MultipleChoice):
    """MMStar: accuracy over all questions, its six capabilities and their eighteen axes."""

    name = "mmstar"

    def samples(self, data: Path | None) -> Iterator[Sample]:
        for row, picture in hub_rows("Lin-Chen/MMStar", "val", data):
            category = f"{row['category']}/{row['l2_category']}"
            question, choices = split_options(row["question"])
            yield self.lettered_sample(
                row["index"], picture, question, choices, row["answer"], category=category
            )

    def from_saved_answer(self, sample: Sample, row: Row) -> list[Sample]:
        if sample.category and (axis := row.text("l2_category")):
            sample = replace(sample, category=f"{sample.category}/{axis}")
        return super().from_saved_answer(sample, row)

    def metrics(self, records: Sequence[Record]) -> dict[str, Estimate]:
        by_capability = [
            record.model_copy(update={"category": (record.category or "").partition("/")[0]})
            for record in records
        ]
        return by_category(by_capability, partial(Task.metrics, self)) | super().metrics(records)
