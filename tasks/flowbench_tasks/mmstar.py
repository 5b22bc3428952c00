from collections.abc import Iterator, Sequence
from pathlib import Path

from flowbench import Estimate, Record, Sample, Task
from flowbench_tasks.closed import MultipleChoice, split_options
from flowbench_tasks.metrics import by_category
from flowbench_tasks.sources import hub_rows


class MMStar(MultipleChoice):
    """MMStar: accuracy over all questions, its six capabilities and their eighteen axes."""

    name = "mmstar"

    def samples(self, data: Path | None) -> Iterator[Sample]:
        for row, picture in hub_rows("Lin-Chen/MMStar", "val", data):
            category = f"{row['category']}/{row['l2_category']}"
            question, choices = split_options(row["question"])
            yield self.lettered(
                row["index"], picture, question, choices, row["answer"], category=category
            )

    def metrics(self, records: Sequence[Record]) -> dict[str, Estimate]:
        coarse = [
            record.model_copy(update={"category": (record.category or "").partition("/")[0]})
            for record in records
        ]
        return by_category(coarse, lambda own: Task.metrics(self, own)) | super().metrics(records)
