"""`--task lmms:NAME`: one of lmms-eval's tasks, with its own prompts and metrics."""

import copy
import inspect
import json
import logging
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
from pydantic import Field, PositiveInt

from flowbench.errors import UsageError
from flowbench.host.hookspecs import hookimpl
from flowbench.host.task import Task
from flowbench.inputs.hub import hub_or_copy
from flowbench.inputs.options import unknown
from flowbench.inputs.sample import Sample, Score
from flowbench.lmms import require_lmms
from flowbench.lmms.judges import calls_out
from flowbench.lmms.requests import generation, to_sample
from flowbench.results import statistics
from flowbench.results.records import Keep, Record
from flowbench.results.statistics import Estimate

log = logging.getLogger("flowbench")


class LmmsTask(Task):
    """One of lmms-eval's generation tasks. --data takes a copy of its files on the hub."""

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
    """Decode greedily even if the task asks for sampling or beams."""
    allow_judge: bool = False
    """Let the task send questions and answers to an outside judge."""

    _name: str = ""
    _task: Any
    _first: Sample

    def member(self, name: str) -> Self:
        self._name = name
        return self

    def is_share(self, metric: str) -> bool:
        return False

    def samples(self, data: Path | None) -> Iterator[Sample]:
        if not self._name:
            raise UsageError("Name one of lmms-eval's tasks, as in --task lmms:pope.")
        self._task = task = self._load(data)
        if task.OUTPUT_TYPE != "generate_until":
            raise UsageError(
                f"lmms:{self._name} is a {task.OUTPUT_TYPE} task; probes need replies."
            )
        if self.metric and self.metric not in task.aggregation():
            raise UsageError(unknown(f"metric of {self._name}", self.metric, task.aggregation()))
        settings = generation(task.config.generation_kwargs, greedy=self.greedy)
        settings["max_new_tokens"] = self.max_new_tokens or settings["max_new_tokens"]
        documents = task.eval_docs

        def messages(index: int) -> Any:
            return task.doc_to_messages(documents[index])

        for index, bare in enumerate(task.eval_docs_no_media):
            sample = to_sample(str(index), partial(messages, index), self.frames, **settings)
            target = task.doc_to_target(bare)
            targets = target if isinstance(target, list) else [] if target is None else [target]
            yield replace(
                sample,
                prompt=self.prompt(question=sample.prompt),
                references=tuple(map(str, targets)),
            )

    def prepare(self, samples: Sequence[Sample]) -> None:
        self._first = samples[0]

    def check_keep(self, keep: Keep) -> None:
        if keep != "all" and self.score(self._first, "A").value is None:
            raise UsageError(
                f"lmms:{self._name} scores whole runs, not single samples, so --keep {keep} cannot "
                "tell right from wrong. Use --keep all."
            )

    def score(self, sample: Sample, reply: str) -> Score:
        task = self._task
        document = copy.deepcopy(task.eval_docs_no_media[int(sample.id)])
        request, pipeline = SimpleNamespace(resps=[reply], filtered_resps={}), task._filters[0]
        pipeline.apply([request], [document])
        results = task.process_results(document, [request.filtered_resps[pipeline.name]])
        results = json.loads(
            json.dumps(results, default=lambda v: v.item() if hasattr(v, "item") else str(v))
        )
        higher = task.higher_is_better()
        names = [self.metric] if self.metric else [n for n in task.aggregation() if higher.get(n)]
        values = (_own_score(results.get(name)) for name in names)
        return Score(next((value for value in values if value is not None), None), details=results)

    def metrics(self, records: Sequence[Record]) -> dict[str, Estimate]:
        """Its own, on its own scales. A metric that is the mean of its samples gets an interval."""
        found = {}
        for name, aggregate in self._task.aggregation().items():
            own = [record for record in records if name in record.details]
            items = [copy.deepcopy(record.details[name]) for record in own]
            value = _aggregated(name, aggregate, items) if items else None
            if value is None:
                continue
            found[name], scores = Estimate(value), [_own_score(item) for item in items]
            # Such metrics share their samples' scores with accuracy, and may equal it by chance.
            if None not in scores and not re.search("precision|recall|f1|ratio", name):
                mean = statistics.mean(np.array(scores), [record.group for record in own])
                if math.isclose(mean.value, value):
                    found[name] = mean
        first = self.metric or next(iter(found), "")
        in_range = all(0 <= (record.score or 0) <= 1 for record in records)
        is_accuracy = in_range and re.search("acc|exact_match|relaxed", first)
        return (super().metrics(records) if is_accuracy else {}) | found

    def _load(self, data: Path | None) -> Any:
        require_lmms()
        import lmms_eval
        from lmms_eval.utils import load_yaml_config

        manager, name = _manager(), self._name
        if name not in manager.task_index:
            message = unknown("task of lmms-eval", name, manager.all_subtasks)
            raise UsageError(f"{message.partition(' Choose')[0]} See `lmms-eval --tasks list`.")
        entry = manager.task_index[name]
        if entry["type"] not in ("task", "python_task"):
            members = entry["task"] if isinstance(entry.get("task"), list) else ()
            raise UsageError(
                f"lmms:{name} is a group. Name its tasks: {', '.join(members) or 'see its config'}."
            )
        judge = calls_out(Path(entry["yaml_path"]), Path(lmms_eval.__file__).parent)
        if judge and not self.allow_judge:
            raise UsageError(
                f"lmms:{name} may send answers to an outside judge, which can cost money (see "
                f"{judge}). To let it, add -T allow_judge=true."
            )
        config = load_yaml_config(entry["yaml_path"], mode="simple")
        changes: dict[str, Any] = {"task": name}
        if data is not None:
            keywords = config.get("dataset_kwargs") or {}
            changes |= {"dataset_path": str(data), "dataset_kwargs": keywords | {"token": None}}
        with hub_or_copy(config.get("dataset_path", ""), data):
            return manager.load_task_or_group([changes], "chat")[name]


@hookimpl
def flowbench_tasks() -> list[type[Task]]:
    return [LmmsTask]


@cache
def _manager() -> Any:
    from lmms_eval.tasks import TaskManager

    return TaskManager("ERROR", model_name="flowbench")


def _own_score(result: Any) -> float | None:
    value = result.get("score") if isinstance(result, dict) else result
    return float(value) if isinstance(value, Real) else None


def _aggregated(name: str, aggregate: Any, items: list[Any]) -> float | None:
    """Some aggregators only write a submission file, and some need Java."""
    with TemporaryDirectory() as folder:
        takes_args = "args" in inspect.signature(aggregate).parameters
        try:
            value = aggregate(
                items, **{"args": SimpleNamespace(output_path=folder)} if takes_args else {}
            )
        except Exception as error:
            log.warning("lmms-eval could not compute %s: %r", name, error)
            return None
    return float(value) if isinstance(value, Real) and math.isfinite(value) else None
