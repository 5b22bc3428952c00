"""`lmms-eval --model flowbench`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lmms_eval.api.instance import GenerationResult
from lmms_eval.api.model import lmms
from rich.progress import track

from flowbench.errors import FlowbenchError, UsageError
from flowbench.host.registry import registry
from flowbench.host.task import Task
from flowbench.inputs.options import parse_options, unknown
from flowbench.inputs.sample import Sample
from flowbench.lmms.our_tasks import OPEN
from flowbench.lmms.requests import Messages, generation, to_sample, user_turn
from flowbench.model.checkpoint import DEFAULT_MODEL
from flowbench.model.loading import load_checkpoint
from flowbench.results.records import Settings
from flowbench.runner.batches import make_batches
from flowbench.runner.job import Job, require
from flowbench.runner.worker import Worker


class Likelihood(tuple[float, bool], GenerationResult):  # type: ignore[misc]
    """A loss and whether it is greedy. The evaluator would turn a plain pair into a string."""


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
        frames: int = 8,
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
        revision = {"revision": options["revision"]} if "revision" in options else {}
        adapter = type(plugins.checkpoint(pretrained, revision).adapter)
        routed = _route(options, {"P": probe.model_fields, "M": adapter.model_fields})
        self.probe = probe.configure(routed["P"])
        checkpoint = plugins.checkpoint(pretrained, routed["M"])
        require(self.probe, checkpoint)
        # 1 is what lmms-eval passes when the user says nothing.
        size = int(batch_size) if str(batch_size).isdigit() and int(batch_size) > 1 else 32
        self.settings = Settings(
            plugin=plugin, task="lmms", model=pretrained, seed=seed, batch_size=size
        )
        self.frames, self.greedy = frames, greedy
        self.model = load_checkpoint(checkpoint, dtype, device, memory)

    def generate_until(self, requests: Sequence[Any]) -> list[str]:
        by_task: dict[str, dict[str, Sample]] = defaultdict(dict)
        keys = []
        for request in requests:
            context, first, second, *document = request.args
            settings = first if self.is_simple else second
            sample = self._sample(
                context, second if self.is_simple else first, document, self.is_simple
            )
            sample = replace(sample, **generation(settings, greedy=self.greedy))
            by_task[document[1]][sample.id] = sample
            keys.append((document[1], sample.id))
        replies = {
            (task, key): reply
            for task, samples in by_task.items()
            for key, reply in self._replies(task, list(samples.values()))
        }
        return [replies[key] for key in keys]

    def loglikelihood(self, requests: Sequence[Any]) -> list[tuple[float, bool]]:
        """As lmms-eval's own models give it: the continuation's mean loss, and if it is greedy."""
        if any(len(request.args) != 6 for request in requests):
            raise UsageError("flowbench does not score a continuation without its document.")
        samples = [self._sample(r.args[0], r.args[2], r.args[3:], simple=True) for r in requests]
        self.model.seed = self.settings.seed
        self.probe.prepare(self.model, samples, self.settings.seed)
        results, done, trace = {}, None, None
        for index in (i for batch in make_batches(samples, 1) for i in batch):
            if trace is None or samples[index] != done:  # a question's choices share its pass
                done, trace = samples[index], self._edited(samples[index])
            _, target, _, doc_id, task, split = requests[index].args
            text = target(self.task_dict[task][split][doc_id]) if callable(target) else target
            tokens = trace.tokens_of(str(text).strip())
            sample = replace(trace.sample, max_new_tokens=len(tokens))
            is_greedy = list(replace(trace, sample=sample).reply.tokens) == tokens
            results[index] = Likelihood((-float(trace.logprobs(tokens).mean()), is_greedy))
        return [results[index] for index in range(len(requests))]

    def generate_until_multi_round(self, requests: Sequence[Any]) -> list[str]:
        raise UsageError("flowbench takes one user turn, and this task has several rounds.")

    def clean(self) -> None:
        """lmms-eval calls this to make room for a judge."""
        self.__dict__.pop("model", None)
        super().clean()

    def _sample(self, context: str, convert: Any, document: Sequence[Any], simple: bool) -> Sample:
        doc_id, task, split = document
        if task in OPEN:  # our own task, whose samples hold more than a message can
            return OPEN[task].samples[int(self.task_dict[task][split][doc_id]["index"])]

        def read() -> Messages:
            converted = convert(self.task_dict[task][split][doc_id]) if convert else None
            return user_turn(converted, context) if simple else converted  # type: ignore[return-value]

        return to_sample(str(doc_id), read, self.frames)

    def _replies(self, task: str, samples: list[Sample]) -> Iterator[tuple[str, str]]:
        self.probe.check(samples)
        worker = Worker(
            Job(self.settings, self.probe, Task(), self.model.checkpoint, samples), self.model
        )
        batches = make_batches(samples, self.settings.batch_size)
        results = (result for batch in batches for result in worker.process(batch))
        for result in track(results, task, len(samples)):
            record = result.record
            if task in OPEN:
                OPEN[task].box_units[record.id] = result.box_units
            if record.error:
                raise FlowbenchError(f"{task}, sample {record.id}: {record.error}")
            yield record.id, record.prediction or ""

    def _edited(self, sample: Sample) -> Any:
        [trace] = self.model.trace([sample])
        answer = self.probe.run(trace).answer if len(trace.patches) else None
        if isinstance(answer, str):
            raise UsageError(f"{self.probe.name} gives replies only, and no log-likelihoods.")
        return trace if answer is None else answer


class SimpleModel(ChatModel):
    """For `--force_simple`, which lmms-eval needs for its log-likelihood tasks."""

    is_simple = True


def _route(options: Mapping[str, Any], owners: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Give each option to the probe (P) or the adapter (M). A list is written with semicolons."""
    routed: dict[str, Any] = {owner: {} for owner in owners}
    for key, value in options.items():
        prefix, _, name = key.rpartition(".")
        takers = [
            owner for owner, fields in owners.items() if name in fields and prefix in ("", owner)
        ]
        if not takers:
            raise UsageError(
                unknown("model argument", key, [n for own in owners.values() for n in own])
            )
        if len(takers) > 1:
            raise UsageError(f"The probe and the model both have {key}. Write P.{key} or M.{key}.")
        is_text = isinstance(value, str)
        routed[takers[0]] |= (
            parse_options([f"{name}={value.replace(';', ',')}"]) if is_text else {name: value}
        )
    return routed
