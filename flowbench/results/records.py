"""The contents of a run folder's JSON files."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt

from flowbench.errors import SampleError
from flowbench.inputs.sample import Region, Score
from flowbench.results.pieces import Piece
from flowbench.results.statistics import Estimate

FORMAT_VERSION = 1
Keep = Literal["correct", "wrong", "all"]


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

    @classmethod
    def scored(cls, prediction: str, score: Score, *, cut_off: bool = False) -> Self:
        correct = score.correct
        if correct is None and score.value is not None:
            correct = score.value > 0
        return cls(
            prediction=prediction,
            score=score.value,
            correct=correct,
            reading=score.reading,
            unreadable=score.unreadable,
            cut_off=cut_off,
            details=dict(score.details),
        )


class Preview(_Json):
    """Small copies of one picture, or of a video's frames, kept in the run folder."""

    name: str
    size: tuple[int, int]
    """Of the original, whose pixels all boxes are in."""
    files: list[str]
    """One a frame, relative to the run folder."""


class Record(Answer):
    """A line of samples.jsonl."""

    id: str
    prompt: str = ""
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
    probe: dict[str, Any] | None = None
    baseline: Answer | None = None
    """The plain model's answer, where the probe changes the answer."""
    conditions: dict[str, Answer] = Field(default_factory=dict)
    """The answer under each of the probe's other edits."""
    error: str | None = None

    def answered(self, answer: Answer) -> Self:
        """This sample with another answer in place of its own."""
        return self.model_copy(update={key: getattr(answer, key) for key in Answer.model_fields})

    @property
    def found(self) -> dict[str, Any]:
        """`probe`, or nothing."""
        return self.probe or {}

    @property
    def change(self) -> Literal["fixed", "broken"] | None:
        if self.baseline is None or self.baseline.correct == self.correct:
            return None
        return "fixed" if self.correct else "broken"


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
    keep: Keep = "all"
    limit: PositiveInt | None = None
    until_kept: PositiveInt | None = None
    seed: NonNegativeInt = 0
    dtype: str | None = None
    device: str | None = None
    batch_size: PositiveInt = 32
    memory: PositiveFloat | None = None
    """GiB."""
    load: list[Path] = Field(default_factory=list)


class ModelFacts(_Json):
    """What was loaded."""

    adapter: str
    revision: str
    dtype: str
    depth: int
    cross_layers: list[int] = Field(default_factory=list)
    prompt_example: str = ""
    """The first sample's whole prompt, chat template included."""


class Manifest(Settings):
    """run.json."""

    format_version: int = FORMAT_VERSION
    command: str = ""
    """The command line that repeats the run."""
    created: str = ""
    n_planned: int = 0
    data_fingerprint: str = ""
    checkpoint: ModelFacts | None = None
    versions: dict[str, str] = Field(default_factory=dict)


class Outcome(_Json):
    """The answers under one condition, beside the plain model's on the same samples."""

    n: int
    metrics: dict[str, Estimate]
    difference: Estimate | None
    """In mean score, paired."""
    fixed: int
    broken: int
    n_unreadable: int


class Summary(_Json):
    """summary.json."""

    n: int
    n_failed: int
    n_kept: int
    n_probed: int
    n_unreadable: int
    complete: bool
    metrics: dict[str, Estimate]
    baseline: dict[str, Estimate] | None = None
    effect: Outcome | None = None
    """Of a probe that changes the answer."""
    n_unreadable_baseline: int | None = None
    conditions: dict[str, Outcome] = Field(default_factory=dict)
    probe: dict[str, Any] = Field(default_factory=dict)
    label: str = ""
    """The probe and the settings that its reader must know, such as "aif (rule: shift)"."""
    raw_scale: list[str] = Field(default_factory=list)
    """Metrics that are no share of 1, and so are not shown in percent. May include "score"."""
    notes: list[str] = Field(default_factory=list)
    pieces: list[Piece] = Field(default_factory=list)
    seconds: dict[str, float] = Field(default_factory=dict)
    """Mean time a sample, by stage."""
