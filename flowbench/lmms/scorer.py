"""Scores replies with a loaded lmms-eval task's own filters and metrics."""

import copy
import inspect
import json
import logging
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import numpy as np

from flowbench.inputs.replies import without_reasoning
from flowbench.inputs.sample import Sample, Score
from flowbench.results import statistics
from flowbench.results.records import Record
from flowbench.results.statistics import Estimate

log = logging.getLogger("flowbench")
_NEED_EVERY_LOSS = ("acc_norm", "acc_mutual_info", "exact_match")
"""Metrics of a multiple-choice task that the winning choice alone does not determine."""


@dataclass(frozen=True)
class Scorer:
    task: Any
    chosen_metric: str | None = None
    """The metric that gives a sample's score. Without a filter's name, it is the first filter's."""

    @property
    def metric_names(self) -> dict[str, str]:
        """From the name that we report to the task's own, for each filter in turn."""
        dropped = _NEED_EVERY_LOSS if self.task.OUTPUT_TYPE == "multiple_choice" else ()
        return {
            self._reported_name(metric, pipeline): metric
            for pipeline in self.task._filters
            for metric in self.task.aggregation()
            if metric not in dropped
        }

    @property
    def score_metrics(self) -> list[str]:
        """The reported metrics that may give a sample's score, the preferred one first."""
        names, higher_is_better = self.metric_names.items(), self.task.higher_is_better()
        if self.chosen_metric:
            return [name for name, metric in names if self.chosen_metric in (name, metric)]
        return [name for name, metric in names if higher_is_better.get(metric)]

    def score(self, index: int, sample: Sample, reply: str) -> Score:
        """Score a reply to the document of this index."""
        if self.task.config.reasoning_tags not in ("none", False):
            reply = without_reasoning(reply)
        responses = _losses(sample, reply) if sample.candidates else [reply]
        results = {}
        for pipeline in self.task._filters:
            document = copy.deepcopy(self.task.eval_docs_no_media[index])
            requests = [SimpleNamespace(resps=[one], filtered_resps={}) for one in responses]
            pipeline.apply(requests, [document] * len(requests))
            filtered = [request.filtered_resps[pipeline.name] for request in requests]
            for metric, result in self.task.process_results(document, filtered).items():
                if not (sample.candidates and metric in _NEED_EVERY_LOSS):
                    results[self._reported_name(metric, pipeline)] = result
        details = json.loads(json.dumps(results, default=_json_value))
        values = (_sample_score(details.get(name)) for name in self.score_metrics)
        return Score(
            next((value for value in values if value is not None), None),
            unreadable=bool(sample.candidates) and reply not in sample.candidates,
            details=details,
        )

    def metrics(self, records: Sequence[Record]) -> dict[str, Estimate]:
        """On the task's own scales. A metric that is the mean of its samples gets an interval."""
        estimates = {}
        for name, metric in self.metric_names.items():
            measured = [record for record in records if name in record.details]
            results = [copy.deepcopy(record.details[name]) for record in measured]
            value = aggregate(name, self.task.aggregation()[metric], results) if results else None
            if value is None:
                continue
            estimates[name], scores = Estimate(value), [_sample_score(one) for one in results]
            # Such metrics share their samples' scores with accuracy, and may equal it by chance.
            if None not in scores and not re.search("precision|recall|f1|ratio", metric):
                is_share = all(0 <= (score or 0) <= 1 for score in scores)
                average = statistics.share if is_share else statistics.mean
                mean = average(np.array(scores), [record.group for record in measured])
                if math.isclose(mean.value, value):
                    estimates[name] = mean
        return estimates

    def _reported_name(self, metric: str, pipeline: Any) -> str:
        return f"{metric},{pipeline.name}" if len(self.task._filters) > 1 else metric


def _losses(sample: Sample, reply: str) -> list[tuple[float, bool]]:
    """Losses by which the task picks the reply's choice or, if it is none of them, a wrong one."""
    choices = sample.candidates
    if reply not in choices:
        reply = next((choice for choice in choices if choice not in sample.references), choices[0])
    return [(float(choice != reply), False) for choice in choices]


def _json_value(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _sample_score(result: Any) -> float | None:
    value = result.get("score") if isinstance(result, dict) else result
    return float(value) if isinstance(value, Real) else None


def aggregate(name: str, aggregation: Any, *arguments: Any) -> float | None:
    """Call a task's aggregation. Some only write a submission file, and some need Java."""
    with TemporaryDirectory() as folder:
        takes_args = "args" in inspect.signature(aggregation).parameters
        keywords = {"args": SimpleNamespace(output_path=folder)} if takes_args else {}
        try:
            value = aggregation(*arguments, **keywords)
        except Exception as error:
            log.warning("lmms-eval could not compute %s: %r", name, error)
            return None
    return float(value) if isinstance(value, Real) and math.isfinite(value) else None
