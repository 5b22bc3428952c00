"""`lmms-eval --model flowbench`."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from accelerate import PartialState
from lmms_eval.api.model import lmms
from rich.progress import track

from flowbench.engine.decoding_settings import GREEDY
from flowbench.errors import FlowbenchError, SampleError, UsageError
from flowbench.host.registry import registry
from flowbench.host.task import Task
from flowbench.inputs.sample import Sample
from flowbench.lmms.few_shot import with_examples
from flowbench.lmms.generation import generation
from flowbench.lmms.likelihood import IMPOSSIBLE, Likelihood, likelihoods
from flowbench.lmms.messages import Messages, to_sample, user_turn
from flowbench.lmms.model_args import split_options
from flowbench.lmms.rounds import Talk
from flowbench.lmms.served_task import SERVED
from flowbench.model.checkpoint import DEFAULT_MODEL
from flowbench.model.loading import load_checkpoint
from flowbench.results.records import Settings
from flowbench.runner.job import Job, require
from flowbench.runner.worker import run_samples

log = logging.getLogger("flowbench")
FRAMES = 8
HOPELESS = 10
"""If this many samples fail and none succeeds, the fault is the set-up's and not a sample's."""


@dataclass(frozen=True)
class Document:
    """Where a request's document is: the last three of its arguments."""

    index: int
    task: str
    split: str


Question = tuple[Document, Sample]


class ChatModel(lmms):  # type: ignore[misc]
    """Any adapter, with any probe that changes the answer."""

    is_simple = False

    def __init__(
        self,
        pretrained: str = DEFAULT_MODEL,
        plugin: str = "baseline",
        dtype: str | None = None,
        device: str | None = None,
        batch_size: int | str = 1,
        frames: int | None = None,
        greedy: bool = False,
        seed: int = 0,
        memory: float | None = None,
        load: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        plugins = registry(*([Path(load).absolute()] if load else []))
        probe = plugins.probes[plugin]
        if not probe.changes_answer and plugin != "baseline":
            raise UsageError(f"{plugin} does not change the answer. Run it with --task lmms:NAME.")
        locating = {key: value for key, value in options.items() if key in ("revision", "base")}
        adapter = type(plugins.checkpoint(pretrained, locating).adapter)
        probe_options, adapter_options = split_options(
            options, probe.model_fields, adapter.model_fields
        )
        self.probe = probe.configure(probe_options)
        checkpoint = plugins.checkpoint(pretrained, adapter_options)
        require(self.probe, checkpoint)
        # 1 is what lmms-eval passes when the user says nothing.
        size = int(batch_size) if str(batch_size).isdigit() and int(batch_size) > 1 else None
        self.settings = Settings(
            plugin=plugin, task="lmms", model=pretrained, seed=seed, batch_size=size
        )
        most = checkpoint.adapter.most_frames(checkpoint.config)
        self.frames, self.greedy = frames or min(FRAMES, most or FRAMES), greedy
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            device = self._join_processes(device)
        self.model = load_checkpoint(checkpoint, dtype, device, memory)

    def generate_until(self, requests: Sequence[Any]) -> list[str]:
        return self._replies(self._first_round(requests))

    def generate_until_multi_round(self, requests: Sequence[Any]) -> list[list[str]]:
        """The task writes each round's messages from the replies so far. Rounds are batched."""
        writers = [request.args[3 if self.is_simple else 1] for request in requests]
        first = self._first_round(requests)
        talks = [
            Talk(write, partial(self._row, document), sample)
            for write, (document, sample) in zip(writers, first, strict=True)
        ]
        while asked := {n: (first[n][0], t.question) for n, t in enumerate(talks) if t.question}:
            for index, reply in zip(asked, self._replies(list(asked.values())), strict=True):
                talks[index].go_on(reply, self.frames)
        return [talk.replies for talk in talks]

    def loglikelihood(self, requests: Sequence[Any]) -> list[Likelihood]:
        if any(len(request.args) != 6 for request in requests):
            raise UsageError("flowbench does not score a continuation without its document.")
        documents = [Document(*request.args[3:]) for request in requests]
        samples, continuations = [], []
        for document, request in zip(documents, requests, strict=True):
            context, target, doc_to_visual = request.args[:3]
            samples.append(self._simple_sample(document, context, doc_to_visual))
            continuations.append(str(target(self._row(document)) if callable(target) else target))
        results, failures = [IMPOSSIBLE] * len(requests), {}
        seed = self.settings.seed
        for index, result in likelihoods(self.model, self.probe, samples, continuations, seed):
            if isinstance(result, SampleError):
                failures[documents[index]] = str(result)
            else:
                results[index] = result
        self._report(failures, len(set(documents)))
        return results

    def clean(self) -> None:
        """lmms-eval calls this to make room for a judge."""
        self.__dict__.pop("model", None)
        super().clean()

    def _join_processes(self, device: str | None) -> str | None:
        """Under `accelerate launch`, take this process's rank, and return its own GPU if any."""
        process = PartialState()
        self._rank, self._world_size = process.process_index, process.num_processes
        self.device = process.device  # where the evaluator gathers its counts
        return str(process.device) if process.device.type == "cuda" and device != "cpu" else device

    def _row(self, document: Document) -> Any:
        return self.task_dict[document.task][document.split][document.index]

    def _first_round(self, requests: Sequence[Any]) -> list[Question]:
        """A document that is asked again gets a sample of its own, and so other draws."""
        questions, n_asked = [], Counter[Document]()
        for request in requests:
            document = Document(*request.args[-3:])
            if self.is_simple:
                context, settings, doc_to_visual = request.args[:3]
                sample = self._simple_sample(document, context, doc_to_visual)
            else:
                _, doc_to_messages, settings = request.args[:3]
                sample = self._chat_sample(document, doc_to_messages)
            chosen = generation(settings, greedy=self.greedy)
            served = SERVED.get(document.task)
            if (
                served
                and not (served.task.decoding or self.greedy)
                and chosen["decoding"] == GREEDY
            ):
                del chosen["decoding"]  # the sample's own, which a config cannot hold
            if repeat := n_asked[document]:
                chosen["id"] = f"{sample.id} #{repeat}"
            n_asked[document] += 1
            questions.append((document, replace(sample, **chosen)))
        return questions

    def _sample(self, document: Document, doc_to_messages: Callable[[Any], Messages]) -> Sample:
        if document.task in SERVED:  # our own task, whose samples hold more than a message can
            return SERVED[document.task].samples[int(self._row(document)["index"])]
        return to_sample(
            str(document.index), lambda: doc_to_messages(self._row(document)), self.frames
        )

    def _chat_sample(self, document: Document, doc_to_messages: Any) -> Sample:
        task = doc_to_messages.__self__
        if document.task in SERVED and task.config.num_fewshot:
            raise UsageError(f"{document.task} takes no --num_fewshot. `custom` has -T examples.")
        return self._sample(
            document, lambda row: with_examples(task, document.index, doc_to_messages(row))
        )

    def _simple_sample(self, document: Document, context: str, doc_to_visual: Any) -> Sample:
        return self._sample(
            document, lambda row: user_turn(doc_to_visual and doc_to_visual(row), context)
        )

    def _replies(self, questions: Sequence[Question]) -> list[str]:
        by_task: dict[str, list[Question]] = defaultdict(list)
        for document, sample in questions:
            by_task[document.task].append((document, sample))
        replies = {task: self._task_replies(task, own) for task, own in by_task.items()}
        return [replies[document.task][sample.id] for document, sample in questions]

    def _task_replies(self, task: str, questions: Sequence[Question]) -> dict[str, str]:
        """By id. A sample that fails gets an empty reply, which lmms-eval does not cache."""
        samples, served = [sample for _, sample in questions], SERVED.get(task)
        documents = {sample.id: document for document, sample in questions}
        self.probe.check(samples)
        # A probe prepares on the whole split where we have it, so that all processes agree.
        split = served.split if served else samples
        job = Job(self.settings, self.probe, Task(), self.model.checkpoint, split)
        results = run_samples(job, self.model, samples)
        replies, failures = {}, {}
        for result in track(results, task, len(samples), disable=self.rank > 0):
            record = result.record
            replies[record.id] = record.prediction or ""
            if record.error:
                failures[documents[record.id]] = record.error
            if served:
                served.remember(result)
        self._report(failures, len(set(documents.values())))
        return replies

    def _report(self, failures: Mapping[Document, str], n_samples: int) -> None:
        """Log each failure. If nothing works, raise, so that no score is made of empty replies."""
        for document, reason in failures.items():
            message = f"{document.task}, document {document.index} failed. {reason}"
            split_size = len(self.task_dict[document.task][document.split])
            if len(failures) == n_samples >= min(HOPELESS, split_size):
                raise FlowbenchError(f"All {n_samples} samples failed. {message}")
            log.warning("%s", message)
        if failures:
            log.warning("%d of %d samples failed and got no answer.", len(failures), n_samples)


class SimpleModel(ChatModel):
    """For `--force_simple`, which lmms-eval needs for its log-likelihood tasks."""

    is_simple = True
