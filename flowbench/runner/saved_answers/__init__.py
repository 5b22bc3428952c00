"""Reads a file of saved answers, and scores each against its sample."""

from dataclasses import dataclass, replace
from pathlib import Path

from flowbench.host.task import Task
from flowbench.inputs.sample import Sample
from flowbench.results.records import Answer, Record
from flowbench.runner.job import check_text, check_unique, read_split
from flowbench.runner.results import new_record
from flowbench.runner.saved_answers.formats import SavedAnswer, read_saved
from flowbench.runner.saved_answers.matching import match_samples


@dataclass(frozen=True)
class SavedAnswers:
    records: list[Record]
    split_size: int
    """How many samples the split has, answered or not. Without the data, those of the file."""


def read_answers(task: Task, predictions: Path, data: Path | None) -> SavedAnswers:
    """A file that has every reference needs no data. With data, its rows must agree."""
    answers = read_saved(predictions)
    if data is None and all(answer.sample.references for answer in answers):
        pairs = [
            (sample, answer)
            for answer in answers
            for sample in task.from_saved_answer(answer.sample, answer.row)
        ]
        split = [sample for sample, _ in pairs]
    else:
        with task.without_media():
            split = read_split(task, data)
        pairs = list(zip(match_samples(task, answers, split), answers, strict=True))
    check_unique((sample.id for sample, _ in pairs), predictions)
    task.prepare(split)
    return SavedAnswers([_record(task, sample, answer) for sample, answer in pairs], len(split))


def _record(task: Task, sample: Sample, answer: SavedAnswer) -> Record:
    check_text(sample, answer.row.file, answer.reply, sample.category or "")
    score = task.score(replace(sample, reply_cut_off=answer.cut_off), answer.reply)
    return new_record(sample).answered(Answer.scored(answer.reply, score, cut_off=answer.cut_off))
