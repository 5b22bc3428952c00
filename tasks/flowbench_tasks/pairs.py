import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from PIL import Image, ImageDraw
from pydantic import PositiveInt

from flowbench import Box, Clip, Media, Region, Sample, UsageError
from flowbench_tasks.kinds.closed import Closed
from flowbench_tasks.kinds.prompts import ONE_WORD

SIDE = 448
"""The width and height of every picture, so that all have as many tokens."""
COLOURS = {
    "red": "#e01010",
    "green": "#10a020",
    "blue": "#1040e0",
    "yellow": "#f5d800",
    "purple": "#8020b0",
    "black": "#000000",
}
SHAPES = ("circle", "square", "triangle")
Kind = Literal["colour", "shape", "count", "side"]


@dataclass(frozen=True)
class Figure:
    """A filled shape, with its centre and half its width in pixels."""

    shape: str
    colour: str
    x: int
    y: int
    radius: int

    @property
    def box(self) -> Box:
        x, y, radius = self.x, self.y, self.radius
        return x - radius, y - radius, x + radius + 1, y + radius + 1


class Pair(NamedTuple):
    """A question, and two drawings with the answer that is right for each."""

    question: str
    figures: tuple[Figure, ...]
    answer: str
    other_figures: tuple[Figure, ...]
    contrast: str


class Pairs(Closed):
    """Drawn pictures, each with a counterfactual that differs in a colour, shape, count or side."""

    name = "pairs"

    template: str = f"{{question}}\n{ONE_WORD}"
    """The prompt, with {question}."""
    max_new_tokens: PositiveInt = 8
    """The longest reply, in tokens."""
    kind: Kind | Literal["all"] = "all"
    """What the two pictures differ in. The kinds take turns, and are the samples' categories."""
    pairs: PositiveInt = 25
    """How many pairs of each kind. A pair depends on its id alone."""

    def samples(self, data: Path | None) -> Iterator[Sample]:
        if data is not None:
            raise UsageError("pairs draws its own pictures. For yours, use --task custom.")
        for number in range(self.pairs):
            for kind, make in _MAKERS.items():
                if self.kind in ("all", kind):
                    sample_id = f"{kind}-{number}"
                    yield self._sample(sample_id, kind, make(random.Random(sample_id)))

    def _sample(self, sample_id: str, kind: Kind, pair: Pair) -> Sample:
        differing = set(pair.figures) ^ set(pair.other_figures)
        return Sample(
            sample_id,
            (_picture(pair.figures),),
            self.prompt(question=pair.question),
            references=(pair.answer,),
            category=kind,
            regions=tuple(map(Region, sorted({figure.box for figure in differing}))),
            names=(pair.figures[0].shape,),
            candidates=(pair.answer.capitalize(), pair.contrast.capitalize())
            if self.scoring == "probability"
            else (),
            question=pair.question,
            counterfactual=(_picture(pair.other_figures),),
            contrast=pair.contrast,
        )


def _colour_pair(generator: random.Random) -> Pair:
    figure = _any_figure(generator)
    other = generator.choice([colour for colour in COLOURS if colour != figure.colour])
    question = f"What color is the {figure.shape}?"
    return Pair(question, (figure,), figure.colour, (replace(figure, colour=other),), other)


def _shape_pair(generator: random.Random) -> Pair:
    figure = _any_figure(generator)
    other = generator.choice([shape for shape in SHAPES if shape != figure.shape])
    question = f"What shape is the {figure.colour} object?"
    return Pair(question, (figure,), figure.shape, (replace(figure, shape=other),), other)


def _count_pair(generator: random.Random) -> Pair:
    """One to four alike figures, in the cells of a 3 by 3 grid, and one more or one fewer."""
    like, cell = replace(_any_figure(generator), radius=generator.randint(36, 50)), SIDE // 3
    figures = tuple(
        replace(like, x=place % 3 * cell + cell // 2, y=place // 3 * cell + cell // 2)
        for place in generator.sample(range(9), 4)
    )
    fewer = generator.randint(1, 3)
    count, other = generator.sample([fewer, fewer + 1], 2)
    question = f"How many {like.shape}s are there?"
    return Pair(question, figures[:count], str(count), figures[:other], str(other))


def _side_pair(generator: random.Random) -> Pair:
    left = replace(_any_figure(generator), x=generator.randint(95, 125))
    by_side = {"left": left, "right": replace(left, x=SIDE - 1 - left.x)}
    side, other = generator.sample(list(by_side), 2)
    question = f"Is the {left.shape} on the left or on the right side of the image?"
    return Pair(question, (by_side[side],), side, (by_side[other],), other)


_MAKERS: dict[Kind, Callable[[random.Random], Pair]] = {
    "colour": _colour_pair,
    "shape": _shape_pair,
    "count": _count_pair,
    "side": _side_pair,
}


def _any_figure(generator: random.Random) -> Figure:
    x, y = (generator.randint(100, SIDE - 100) for _ in range(2))
    shape, colour = generator.choice(SHAPES), generator.choice(list(COLOURS))
    return Figure(shape, colour, x, y, radius=generator.randint(55, 85))


def _picture(figures: tuple[Figure, ...]) -> Media:
    return Media(f"pairs {figures}", partial(_draw, figures))


def _draw(figures: tuple[Figure, ...]) -> Clip:
    picture = Image.new("RGB", (SIDE, SIDE), "white")
    pen = ImageDraw.Draw(picture)
    for figure in figures:
        fill, radius = COLOURS[figure.colour], figure.radius
        left, top, right, bottom = (n + s * radius for s in (-1, 1) for n in (figure.x, figure.y))
        if figure.shape == "circle":
            pen.ellipse((left, top, right, bottom), fill)
        elif figure.shape == "square":
            pen.rectangle((left, top, right, bottom), fill)
        else:
            pen.polygon([(left, bottom), (right, bottom), (figure.x, top)], fill)
    return Clip((picture,))
