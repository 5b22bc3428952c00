"""Reads a file of saved answers, and scores each against its sample."""

from dataclasses import dataclass
from pathlib import Path

from flowbench.errors import FlowbenchError
from flowbench.host.task import Task
from flowbench.inputs.sample import Sample
from flowbench.inputs.tables import Row, read_table
from flowbench.results.records import Answer, Record
from flowbench.runner.job import check_text, check_unique, read_split, some
from flowbench.runner.results import new_record


@dataclass(frozen=True)
class SavedAnswers:
    records: list[Record]
    split_size: int
    """How many samples the split has, answered or not."""


def read_answers(task: Task, predictions: Path, data: Path | None) -> SavedAnswers:
    rows = _read(predictions)
    if data is None and all("references" in row for row in rows):
        split = samples = [_sample(row) for row in rows]
    else:
        split = read_split(task, data)
        known = {sample.id: sample for sample in split}
        if unknown := [
            row["id"] for row in rows if row["id"] not in known and "references" not in row
        ]:
            raise FlowbenchError(
                f"{task.name} has no sample {some(unknown)}. Its ids look like {split[0].id!r}."
            )
        samples = [known.get(row["id"]) or _sample(row) for row in rows]
    task.prepare(split)
    records = []
    for sample, row in zip(samples, rows, strict=True):
        reply = str(row.get("prediction", ""))
        check_text(sample, predictions, reply)
        records.append(new_record(sample).answered(Answer.scored(reply, task.score(sample, reply))))
    return SavedAnswers(records, len(split))


def _read(file: Path) -> list[Row]:
    """An empty prediction is a reply like any other, but some row must have one."""
    rows = read_table(file, "prediction")
    if not any("prediction" in row for row in rows):
        raise FlowbenchError(f"{file} has no rows with an id and a prediction.")
    for number, row in enumerate(rows, start=1):
        if "id" not in row:
            raise FlowbenchError(f"{file}, row {number} has no id.")
        row["id"] = str(row["id"])
        for key in ("references", "choices"):
            if not isinstance(row.get(key, []), list):
                raise FlowbenchError(f"{file}, row {number}: {key} must be a JSON list.")
    check_unique((row["id"] for row in rows), file)
    return rows


def _sample(row: Row) -> Sample:
    references, choices = (tuple(map(str, row.get(key, ()))) for key in ("references", "choices"))
    return Sample(row["id"], (), str(row.get("question", "")), references, choices)
