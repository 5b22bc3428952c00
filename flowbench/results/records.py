"""The contents of a run folder's JSON files."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from flowbench.errors import SampleError, UsageError
from flowbench.inputs.options import describe_faults
from flowbench.inputs.sample import Mark, Region, Score, Turn
from flowbench.results.pieces import Explanation, Piece
from flowbench.results.statistics import Estimate

FORMAT_VERSION = 1
Keep = Literal["correct", "wrong", "all"]
MEAN_SCORE = "score"
"""The name by which the samples' own scores stand among the metrics."""


def overall(metrics: Iterable[str]) -> list[str]:
    """The metrics of all samples. Those of one category are named CATEGORY/METRIC."""
    return [name for name in metrics if "/" not in name]


def plain_json(values: Mapping[str, Any]) -> dict[str, Any]:
    """A probe's values as they will be read back. NumPy's types become Python's."""
    try:
        return dict(
            json.loads(json.dumps(dict(values), default=lambda v: v.tolist(), allow_nan=False))
        )
    except (AttributeError, TypeError, ValueError) as error:
        raise SampleError(f"The probe's values are not finite JSON values: {error}") from None


class _Json(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, ser_json_inf_nan="strings")


class Answer(_Json):
    """A reply and its score."""

    prediction: str | None = None
    score: float | None = None
    correct: bool | None = None
    reading: str | None = None
    unreadable: bool = False
    cut_off: bool = False
    """Whether the token limit ended the reply before the model did."""
    details: dict[str, Any] = Field(default_factory=dict)
    marks: list[Mark] = Field(default_factory=list)
    """The task's labels on words of the prediction, in their order."""

    @classmethod
    def scored(cls, prediction: str, score: Score, *, cut_off: bool = False) -> Self:
        correct = score.correct
        if correct is None and score.value is not None:
            correct = score.value > 0
        marks = sorted(score.marks, key=lambda mark: mark.start)
        edges = [0, *(edge for mark in marks for edge in (mark.start, mark.end)), len(prediction)]
        if edges != sorted(edges) or any(mark.start == mark.end for mark in marks):
            raise SampleError("The task's marks are empty, overlap, or lie outside the reply.")
        return cls(
            prediction=prediction,
            score=score.value,
            correct=correct,
            reading=score.reading,
            unreadable=score.unreadable,
            cut_off=cut_off,
            details=dict(score.details),
            marks=marks,
        )

    def change_from(self, before: "Answer") -> Literal["fixed", "broken"] | None:
        """What became of the verdict on an earlier answer to the same question."""
        if {before.correct, self.correct} != {True, False}:
            return None
        return "fixed" if self.correct else "broken"


class Preview(_Json):
    """Small copies of one picture, or of a video's frames, kept in the run folder."""

    name: str
    size: tuple[int, int]
    """The width and height of the original. All boxes are in its pixels."""
    files: list[str]
    """A file for each frame, relative to the run folder."""


class Record(Answer):
    """A line of samples.jsonl."""

    id: str
    prompt: str = ""
    system: str | None = None
    earlier: list[Turn] = Field(default_factory=list)
    """The turns before the prompt."""
    references: list[str] = Field(default_factory=list)
    choices: list[str] = Field(default_factory=list)
    category: str | None = None
    group: str = ""
    """Equal for samples on one picture: the cluster for intervals."""
    media: list[Preview] = Field(default_factory=list)
    regions: list[Region] = Field(default_factory=list)
    kept: bool = False
    """Whether the correctness filter let it through to the probe."""
    skipped: str | None = None
    """Why a kept sample was not probed."""
    method_skipped: bool = False
    """Under a method: whether that could not change this sample, so its answer is the plain one."""
    probe: dict[str, Any] | None = None
    baseline: Answer | None = None
    """The plain model's answer, where the probe changes the answer."""
    conditions: dict[str, Answer] = Field(default_factory=dict)
    """The answer under each of the probe's other edits."""
    error: str | None = None
    """Why it failed. If the probe failed, the model's own answer is still here."""
    fingerprint: str = ""
    """A hash of the sample and its media files, as they were when it was run."""

    def answered(self, answer: Answer) -> Self:
        """This sample with another answer in place of its own."""
        return self.model_copy(update={key: getattr(answer, key) for key in Answer.model_fields})

    @property
    def has_plain_answer(self) -> bool:
        """Whether the model answered before the probe ran, even if the probe then failed."""
        return not self.error or self.baseline is not None or self.prediction is not None

    @property
    def found(self) -> dict[str, Any]:
        """The values that the probe found. Empty if the sample was not probed."""
        return self.probe or {}

    @property
    def change(self) -> Literal["fixed", "broken"] | None:
        return None if self.error or self.baseline is None else self.change_from(self.baseline)


class Settings(_Json):
    """What was asked for. Options are complete: defaults are written out."""

    plugin: str
    task: str
    model: str | None
    """None for a run that scores saved answers."""
    data: Path | None = None
    plugin_options: dict[str, Any] = Field(default_factory=dict)
    task_options: dict[str, Any] = Field(default_factory=dict)
    model_options: dict[str, Any] = Field(default_factory=dict)
    under: str | None = None
    """The method that changes the model before the probe gets it."""
    under_options: dict[str, Any] = Field(default_factory=dict)
    keep: Keep = "all"
    limit: PositiveInt | None = None
    until_kept: PositiveInt | None = None
    seed: NonNegativeInt = 0
    dtype: str | None = None
    device: str | None = None
    batch_size: PositiveInt | None = None
    memory: PositiveFloat | None = None
    """The budget for working tensors, in GiB."""
    load: list[Path] = Field(default_factory=list)


def checked_settings(*, model: str | None, data: Any = None, **fields: Any) -> Settings:
    """The settings, or an error that names the wrong one. None stands for a field's default."""
    given = {key: value for key, value in fields.items() if value is not None}
    try:
        return Settings(model=model, data=None if data is None else Path(data).absolute(), **given)
    except ValidationError as error:
        raise UsageError(f"Wrong setting: {describe_faults(error, given)}") from None


class ModelFacts(_Json):
    """The model as it was loaded."""

    adapter: str
    revision: str
    dtype: str
    depth: int
    cross_layers: list[int] = Field(default_factory=list)
    linear_layers: list[int] = Field(default_factory=list)
    loaded: dict[str, str] = Field(default_factory=dict)
    """What was done on loading, if anything: a "lora" on its base, a "layout", "quantisation"."""
    prompt_example: str = ""
    """The first sample's whole prompt, chat template included."""


class Manifest(Settings):
    """run.json."""

    format_version: int = FORMAT_VERSION
    command: str = ""
    """The command line that repeats the run. Empty if it was given objects that no command has."""
    created: str = ""
    n_planned: int = 0
    """The samples of a complete run. For saved answers, those of the whole split."""
    data_fingerprint: str = ""
    split_fingerprint: str = ""
    """A hash of all the split's texts, if the task or the probe draws on them."""
    drawn_media: list[tuple[Path, str]] = Field(default_factory=list)
    """The files that the probe read to prepare itself, each with its hash."""
    code: dict[str, str] = Field(default_factory=dict)
    """A hash of the code of the "probe", the "task", the "adapter" and any "method"."""
    checkpoint: ModelFacts | None = None
    versions: dict[str, str] = Field(default_factory=dict)


class Outcome(_Json):
    """The answers under one condition, beside the plain model's on the same samples."""

    n: int
    metrics: dict[str, Estimate]
    difference: Estimate | None
    """The paired difference in the samples' mean score."""
    differences: dict[str, Estimate] = Field(default_factory=dict)
    """The paired difference in each overall metric."""
    fixed: int
    broken: int
    n_unreadable: int
    n_cut_off: int = 0


class Summary(_Json):
    """summary.json."""

    n: int
    n_failed: int
    n_kept: int
    n_probed: int
    n_unreadable: int
    n_cut_off: int = 0
    """How many replies the token limit ended."""
    complete: bool
    split_size: int | None = None
    """For saved answers: how many samples the split has. `n` of them are answered."""
    metrics: dict[str, Estimate]
    baseline: dict[str, Estimate] | None = None
    effect: Outcome | None = None
    """The probe's answers beside the plain model's, if the probe changes the answer."""
    n_unreadable_baseline: int | None = None
    n_cut_off_baseline: int | None = None
    conditions: dict[str, Outcome] = Field(default_factory=dict)
    probe: dict[str, Any] = Field(default_factory=dict)
    label: str = ""
    """The probe and the settings that its reader must know, such as "aif (rule: shift)"."""
    under: str | None = None
    """The label of the method under which it ran. That then stands for the plain model."""
    raw_scale: list[str] = Field(default_factory=list)
    """Metrics that are no share of 1, and so are not shown in percent. May include "score"."""
    explanation: Explanation | None = None
    result: str = ""
    """The probe's result in a sentence, if it gave one."""
    notes: list[str] = Field(default_factory=list)
    pieces: list[Piece] = Field(default_factory=list)
    seconds: dict[str, float] = Field(default_factory=dict)
    """Mean time a sample, by stage."""

    @model_validator(mode="after")
    def _name_the_raw_metrics(self) -> Self:
        """Format 1 also allows `raw_scale` to be ["*"], which stands for every metric."""
        if "*" in self.raw_scale:
            sides = [self.metrics, self.baseline or {}]
            sides += [outcome.metrics for outcome in self.conditions.values()]
            self.raw_scale[:] = dict.fromkeys([MEAN_SCORE, *(n for side in sides for n in side)])
        return self

    def is_share(self, metric: str) -> bool:
        """Whether a metric, overall or of a category, is shown in percent."""
        return not {metric, metric.rpartition("/")[2]} & set(self.raw_scale)
