"""What a benchmark supplies."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, ClassVar

from pydantic import PositiveInt, field_validator

from flowbench.engine.decoding_settings import Decoding
from flowbench.errors import UsageError
from flowbench.inputs.options import Plugin, parse_options, unknown
from flowbench.inputs.replies import without_reasoning
from flowbench.inputs.rows import Row
from flowbench.inputs.sample import Sample, Score
from flowbench.results.records import Keep, Record
from flowbench.results.statistics import Estimate, share

_FIELD = re.compile(r"\{(\w+)\}")


class Task(Plugin):
    """Samples, the score of one reply, and the metrics of many.

    The runner applies `max_new_tokens`, `subset` and `decoding`; the task applies `template`.
    """

    template_fields: ClassVar[tuple[str, ...]] = ("question",)
    templates: ClassVar[Mapping[str, str]] = {}
    """Prompts that `-T template=NAME` selects."""
    metric_names: ClassVar[tuple[str, ...]] = ("accuracy",)
    """The metrics that lmms-eval shows. It needs their names before any is computed."""
    raw_scale: ClassVar[tuple[str, ...]] = ()
    """Metrics that are not shown in percent. "score" stands for a sample's own score."""
    lower_is_better: ClassVar[tuple[str, ...]] = ()
    """Metrics that count faults. lmms-eval is told so."""
    default_keep: ClassVar[Keep | None] = None
    """The default of `--keep`, in place of the probe's."""
    is_benchmark: ClassVar[bool] = True
    """Whether its name and data alone say which samples it has. lmms-eval is offered these."""
    metrics_need_data: ClassVar[bool] = False
    """Whether `metrics` works only after `samples` has been called."""

    max_new_tokens: PositiveInt = 32
    """The longest reply, in tokens."""
    template: str = "{question}"
    """The prompt, with the task's fields in braces; or the name of a paper's prompt."""
    subset: PositiveInt | None = None
    """Run this many samples, drawn at random by `--seed`."""
    decoding: Decoding | None = None
    """How replies are decoded, such as num_beams=5 or temperature=0.7,top_p=0.9; else greedily."""

    _needs_media: bool = True

    @field_validator("template")
    @classmethod
    def _check_template(cls, template: str) -> str:
        template = cls.templates.get(template, template)
        used = set(_FIELD.findall(template))
        if used - set(cls.template_fields) or not used >= set(cls.template_fields[:1]):
            fields = ", ".join(f"{{{name}}}" for name in cls.template_fields) or "none"
            names = f", or is one of: {', '.join(cls.templates)}" if cls.templates else ""
            raise ValueError(f"a template uses this task's fields ({fields}){names}")
        return template

    @field_validator("decoding", mode="before")
    @classmethod
    def _read_decoding(cls, given: Any) -> Any:
        settings = (
            parse_options(re.split(r"\s*[,;]\s*", given)) if isinstance(given, str) else given
        )
        names = [field.name for field in fields(Decoding)]
        if isinstance(settings, Mapping) and (others := set(settings) - set(names)):
            raise UsageError(unknown("setting of decoding", min(others), names))
        return settings

    def member(self, name: str) -> "Task":
        """The task that `--task FAMILY:NAME` selects, for a plugin that stands for many tasks."""
        raise UsageError(f"{self.name} is one task: write {self.name}, not {self.name}:{name}.")

    def is_share(self, metric: str) -> bool:
        """Whether a metric, or "score" for a sample's score, is shown in percent."""
        return metric.rpartition("/")[2] not in self.raw_scale

    def prompt(self, **fields: str) -> str:
        """The template, filled in."""
        return _FIELD.sub(lambda match: fields[match[1]], self.template)

    def samples(self, data: Path | None) -> Iterable[Sample]:
        """Every sample, in a fixed order, from `--data` or else from the hub."""
        raise NotImplementedError

    @property
    def needs_media(self) -> bool:
        """False while `samples` is read only to score saved answers: pictures may be missing."""
        return self._needs_media

    @contextmanager
    def without_media(self) -> Iterator[None]:
        self._needs_media = False
        try:
            yield
        finally:
            self._needs_media = True

    def other_numberings(self, split: Sequence[Sample]) -> Iterable[Mapping[str, Sequence[Sample]]]:
        """The ids that other tools give these samples: for each tool, id → the samples with it."""
        return ()

    def from_saved_answer(self, sample: Sample, row: Row) -> Sequence[Sample]:
        """The samples that a saved answer stands for, when it is scored without the data.

        `sample` has what any task can read in the row. This adds what only this one can.
        """
        return [sample]

    def prepare(self, samples: Sequence[Sample]) -> None:
        """Called with the whole split before any score, for a metric that needs it, as CIDEr."""

    def check_keep(self, keep: Keep) -> None:
        """Refuse a `--keep` that the task's scores cannot serve."""

    def score(self, sample: Sample, reply: str) -> Score:
        """By default, a match with any reference, but for case and a closing full stop."""
        if not sample.references:
            return Score(None)
        reply, *references = (
            text.strip().rstrip(".").casefold()
            for text in (without_reasoning(reply), *sample.references)
        )
        return Score(float(reply in references))

    def metrics(self, records: Sequence[Record]) -> dict[str, Estimate]:
        """The headline metric first. `records` are the samples that did not fail."""
        scored = [record for record in records if record.score is not None]
        if not scored:
            return {}
        scores = [record.score or 0.0 for record in scored]
        return {"accuracy": share(scores, [record.group for record in scored])}
