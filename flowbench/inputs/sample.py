"""One question, and the score of one reply to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from flowbench.engine.decoding_settings import GREEDY, Decoding
from flowbench.inputs.media import Media

Box = tuple[float, float, float, float]
"""x1, y1, x2, y2, in pixels of the upright original."""


@dataclass(frozen=True)
class Region:
    """A box in one frame of one of a sample's media."""

    box: Box
    media: int = 0
    frame: int = 0


@dataclass(frozen=True)
class BoxUnits:
    """How a model writes boxes: a number n on the x axis means the pixel `left + n * x`."""

    x: float = 1.0
    y: float = 1.0
    left: float = 0.0
    top: float = 0.0
    y_first: bool = False

    @classmethod
    def up_to(cls, top: float, size: tuple[int, int], *, y_first: bool = False) -> Self:
        """From 0 to `top` across a picture of this size."""
        return cls(size[0] / top, size[1] / top, y_first=y_first)


@dataclass(frozen=True)
class Turn:
    """An earlier question, and the reply that it got. `Sample.after` makes one."""

    prompt: str
    reply: str
    n_media: int = 0
    """How many of the sample's media stand before its prompt."""


@dataclass(frozen=True)
class Sample:
    """A question: the media, then the prompt. Earlier turns take the first of the media."""

    id: str
    media: tuple[Media, ...]
    prompt: str
    references: tuple[str, ...] = ()
    """Right answers. The first is the one to score when a probe asks for "the" right answer."""
    choices: tuple[str, ...] = ()
    """The options' texts, in the order of their letters."""
    category: str | None = None
    group: str | None = None
    """The cluster for intervals, where it is wider than the media: a video, not its frames."""
    regions: tuple[Region, ...] = ()
    """Where the object that the question is about lies."""
    names: tuple[str, ...] = ()
    """That object's name, and its alternatives."""
    reply_start: str = ""
    """Words put in the model's mouth. The prediction is what follows them."""
    candidates: tuple[str, ...] = ()
    """If given, the reply is the most probable of these, and nothing is generated."""
    system: str | None = None
    before: tuple[str, ...] = ()
    """For each of the media, the text that stands before it in the prompt."""
    stop: tuple[str, ...] = ()
    """Texts that end the reply, and are no part of it."""
    max_new_tokens: int | None = None
    """Set by the runner from the task's option, where the sample has no limit of its own."""
    box_units: BoxUnits | None = None
    """Set by the runner before scoring, from the model's adapter."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    """Whatever else the task wants at hand when it scores a reply."""
    reply_cut_off: bool = field(default=False, repr=False)
    """Set by the runner before scoring: the token limit ended the reply before the model did."""
    question: str = field(default="", repr=False)
    """The question without the template's words, where the prompt's first line is not that."""
    rank_by_mean: bool = field(default=False, repr=False)
    """Rank `candidates` by their tokens' mean log-probability, as lmms-eval does, not the sum."""
    counterfactual: tuple[Media, ...] = field(default=(), repr=False)
    """In place of each of the media, one for which the answer is another. For patching."""
    contrast: str = field(default="", repr=False)
    """That other answer, written as the references are."""
    earlier: tuple[Turn, ...] = field(default=(), repr=False)
    """The conversation so far, or few-shot examples."""
    decoding: Decoding = field(default=GREEDY, repr=False)
    """How the reply's tokens are chosen. The task's option `decoding` takes its place."""

    def __post_init__(self) -> None:
        if not isinstance(self.prompt, str):
            raise TypeError(
                f"A sample's prompt is the question as text, not a {type(self.prompt).__name__}. "
                "The chat template is put around it; `system` and `before` take further text."
            )
        if not all(isinstance(turn, Turn) for turn in self.earlier):
            raise TypeError("A sample's `earlier` holds `Turn`s. `sample.after` makes them.")
        if not isinstance(self.decoding, Decoding):
            raise TypeError(f"A sample's decoding is a `Decoding`, not {self.decoding!r}.")
        if (taken := sum(turn.n_media for turn in self.earlier)) > len(self.media):
            raise ValueError(
                f"The earlier turns take {taken} media, and the sample has {len(self.media)}. "
                "`media` holds those of all turns; `without_media` takes them all away."
            )

    def after(self, other: "Sample", reply: str) -> "Sample":
        """This question as the turn after another and its reply, as after a few-shot example."""
        n_earlier = len(other.media)
        turn = Turn(other.prompt, reply, n_earlier - sum(turn.n_media for turn in other.earlier))
        before = [text for s in (other, self) for text in s.before or [""] * len(s.media)]
        return replace(
            self,
            media=(*other.media, *self.media),
            earlier=(*other.earlier, turn, *self.earlier),
            before=tuple(before) if any(before) else (),
            system=other.system if self.system is None else self.system,
            group=self.group or (self if self.media else other).cluster,
            regions=tuple(replace(box, media=n_earlier + box.media) for box in self.regions),
            counterfactual=self.counterfactual and (*other.media, *self.counterfactual),
        )

    def without_media(self) -> "Sample":
        """The same words, with no picture in any turn."""
        earlier = tuple(replace(turn, n_media=0) for turn in self.earlier)
        return replace(self, media=(), before=(), regions=(), counterfactual=(), earlier=earlier)

    @property
    def turns(self) -> list[tuple[range, str, str | None]]:
        """For each turn, the indices of its media, its prompt, and its reply if it has one."""
        turns: list[tuple[range, str, str | None]] = []
        first = 0
        for turn in self.earlier:
            turns.append((range(first, first := first + turn.n_media), turn.prompt, turn.reply))
        return [*turns, (range(first, len(self.media)), self.prompt, None)]

    @property
    def cluster(self) -> str:
        """Equal for samples that an interval does not treat as independent."""
        return self.group or "\n".join(media.key for media in self.media) or self.id

    @property
    def bare_question(self) -> str:
        return self.question or self.prompt.strip().partition("\n")[0]


@dataclass(frozen=True)
class Mark:
    """A label on the words `reply[start:end]`. The report shows it, and `flow` groups by it."""

    start: int
    end: int
    label: str
    is_fault: bool = False
    """Whether it is shown as something wrong."""


@dataclass(frozen=True)
class Score:
    """What a task makes of one reply."""

    value: float | None
    """0 to 1, or on the metric's own scale. None where the sample has no reference."""
    correct: bool | None = None
    """The verdict of the correctness filter. None means `value > 0`."""
    reading: str | None = None
    """The answer as it was read out of the reply."""
    unreadable: bool = False
    details: Mapping[str, Any] = field(default_factory=dict)
    """JSON values that the task's metrics need."""
    marks: Sequence[Mark] = ()
    """Labels on words of the reply. They may not overlap."""
