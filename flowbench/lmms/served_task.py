"""One of our tasks, behind the functions that lmms-eval calls."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from flowbench.host.registry import registry
from flowbench.host.task import Task
from flowbench.inputs.sample import Sample
from flowbench.results.records import Answer, Record
from flowbench.runner.job import draw_subset, read_split
from flowbench.runner.results import Result, new_record

SERVED: dict[str, "ServedTask"] = {}
"""The tasks that lmms-eval has loaded in this process, by its names for them."""


def serve(arguments: str) -> "ServedTask":
    """lmms-eval runs a task's module anew for each function in it. The task is read once."""
    name, data, options, load = json.loads(arguments)
    lmms_name = f"flowbench_{name}"
    if lmms_name not in SERVED or SERVED[lmms_name].arguments != arguments:
        task = registry(*map(Path, load)).tasks[name].configure(options)
        SERVED[lmms_name] = ServedTask(arguments, task, data and Path(data))
    return SERVED[lmms_name]


class ServedTask:
    """A document holds only its sample's index and texts. The samples stay here."""

    def __init__(self, arguments: str, task: Task, data: Path | None) -> None:
        self.arguments, self.task, self.data = arguments, task, data
        self.split: list[Sample] = []
        self.samples: list[Sample] = []
        """The split, or the subset of it that the task's options ask for."""
        self._our_results: dict[str, Result] = {}

    def documents(self, placeholder_rows: Any) -> Any:
        import datasets

        self.split = read_split(self.task, self.data)
        self.task.prepare(self.split)
        self.samples = draw_subset(self.split, self.task.subset, seed=0)
        self._our_results.clear()
        return datasets.Dataset.from_list(
            [
                {
                    "index": index,
                    "id": sample.id,
                    "prompt": _prompt(sample),
                    "target": "".join(sample.references[:1]),
                }
                for index, sample in enumerate(self.samples)
            ]
        )

    def visuals(self, document: Mapping[str, Any]) -> list[Any]:
        """For other models, a video's chosen frames are separate pictures."""
        return [
            frame
            for media in self.samples[document["index"]].media
            for frame in media.load().frames
        ]

    def remember(self, result: Result) -> None:
        """Keep what our own model knows of an answer, since lmms-eval passes on only its text."""
        self._our_results[result.record.id] = replace(result, files={})

    def results(self, document: Mapping[str, Any], replies: Sequence[str]) -> dict[str, Any]:
        """The sample's record, for each of the metrics."""
        record = self._record(self.samples[document["index"]], replies[0])
        return dict.fromkeys(
            self.task.metric_names, record.model_dump(mode="json", exclude_defaults=True)
        )

    def aggregation(self, metric: str) -> Callable[[Sequence[Mapping[str, Any]]], float | None]:
        def aggregate(items: Sequence[Mapping[str, Any]]) -> float | None:
            records = [Record.model_validate(item) for item in items if not item.get("error")]
            estimate = self.task.metrics(records).get(metric)
            return estimate.value if estimate else None

        return aggregate

    def _record(self, sample: Sample, reply: str) -> Record:
        if ours := self._our_results.get(sample.id):
            if ours.record.error:
                return ours.record
            sample = replace(sample, box_units=ours.box_units, reply_cut_off=ours.record.cut_off)
        score = self.task.score(sample, reply)
        return new_record(sample).answered(
            Answer.scored(reply, score, cut_off=sample.reply_cut_off)
        )


def _prompt(sample: Sample) -> str:
    """Other models get earlier turns as text, and are asked for what follows the reply's start."""
    earlier = [f"{turn.prompt}\n{turn.reply}" for turn in sample.earlier]
    prompt = "\n\n".join([*filter(None, [sample.system]), *earlier, sample.prompt])
    start = sample.reply_start
    return f'{prompt}\nSay only what follows "{start}".' if start else prompt
