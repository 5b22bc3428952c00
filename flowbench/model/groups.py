"""The named groups of tokens that flows are made of, in a table that plugins can add to."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from flowbench.engine.groups import Group, indices
from flowbench.errors import NotApplicable, UsageError
from flowbench.inputs.options import unknown
from flowbench.inputs.sample import Box, Region
from flowbench.model.edits import Numbers, numbers

if TYPE_CHECKING:
    from flowbench.model.trace import Trace

Selector = Callable[["Trace"], Group]
_selectors: dict[str, Selector] = {}
_descriptions: dict[str, str] = {}
GROUPS = MappingProxyType(_descriptions)
"""Each group's name, and what it holds."""


class FlowEnds(NamedTuple):
    """The names of the two groups of `SOURCE->TARGET`."""

    source: str
    target: str

    def __str__(self) -> str:
        return f"{self.source}->{self.target}"


def parse_flow(text: str) -> FlowEnds:
    """Read `SOURCE->TARGET`. Raises ValueError, so that it can check a plugin's option."""
    names = [name.strip() for name in text.split("->")]
    if len(names) != 2 or not set(names) <= set(GROUPS):
        raise ValueError(f"a flow is SOURCE->TARGET, each one of: {', '.join(GROUPS)}")
    return FlowEnds(*names)


def token_group(name: str) -> Callable[[Selector], Selector]:
    """Decorates a function from a trace to a `Group`. Its docstring says what the group holds."""

    def register(select: Selector) -> Selector:
        if name != name.strip() or not name or "->" in name or "," in name:
            raise UsageError(f"A flow could not name the token group {name!r}.")
        if (earlier := _selectors.get(name)) and _origin(earlier) != _origin(select):
            raise UsageError(f"The token group {name!r} is defined by {_origin(earlier)} already.")
        _selectors[name] = select
        _descriptions[name] = " ".join((inspect.getdoc(select) or "").split())
        return select

    return register


def named_group(trace: Trace, name: str) -> Group:
    if name not in _selectors:
        raise UsageError(unknown("token group", name, GROUPS))
    return _selectors[name](trace)


def region_group(trace: Trace, box: Box | None, frame: Numbers, media: int) -> Group:
    """The patches that show a box, or anything, in some frames of a picture or a video."""
    if not trace.clips:
        raise NotApplicable("The sample has no picture.")
    [media] = indices([media], len(trace.clips), "picture").tolist()
    clip = trace.clips[media]
    if box is not None and (len(box) != 4 or box[2] <= box[0] or box[3] <= box[1]):
        raise UsageError(f"A box is (x1, y1, x2, y2) in pixels, with x1 < x2 and y1 < y2: {box}.")
    if box is not None and max(box) <= 1 < min(clip.size):
        raise UsageError(f"The box {box} lies within one pixel. Give it in pixels, not in shares.")
    frames, patches = numbers(frame, len(clip.frames), "frame"), trace.patches
    if box is not None:
        regions = [Region(box, media, number) for number in frames]
        return trace.patch_group(trace.scene.patches_on(regions, rings=0))
    shows = (patches.frames[:, :1] <= frames) & (patches.frames[:, 1:] >= frames)
    return trace.patch_group(shows.any(axis=1) & (patches.media == media))


def phrase_group(trace: Trace, phrase: str) -> Group:
    """The tokens of some whole words of the question, wherever they stand in it."""
    pattern = rf"(?<!\w){re.escape(phrase.strip())}(?!\w)"
    question = trace.sample.prompt.strip()
    spans = [match.span() for match in re.finditer(pattern, question)] if phrase.strip() else []
    if not spans:
        raise NotApplicable(f"The question does not hold the words {phrase!r}.")
    return _question_rows(trace, spans)


def _question_rows(
    trace: Trace, spans: Iterable[tuple[int, int]], before: Sequence[str] = ()
) -> Group:
    """The tokens that hold these characters of the prompt, or the texts `before` its media."""
    first_row = 0 if any(before) else trace.scene.length
    pieces = trace.model.pieces(trace.ids[first_row:])
    # An earlier turn may hold the same words, and so may the template after them.
    text, closing = "".join(pieces), trace.model.prompter.closing_words(trace.sample).strip()
    end = text.rfind(closing) if closing in text else len(text)
    offset = text.rfind(trace.sample.prompt.strip(), 0, end)
    places = [(offset + first, offset + stop) for first, stop in spans]
    for words in reversed([own.strip() for own in before if own.strip()]):
        offset = text.rfind(words, 0, max(offset, 0))
        places.append((offset, offset + len(words)))
    if offset < 0:
        raise NotApplicable("The question is not found in the prompt that the template writes.")
    # A character that takes several tokens is spelt by the last of them, and belongs to them all.
    ends = np.cumsum([len(piece) for piece in pieces])
    starts = ends - [len(piece) for piece in pieces]
    holds = [(np.maximum(ends, starts + 1) > first) & (starts < stop) for first, stop in places]
    return trace.rows(first_row + np.flatnonzero(np.any(holds, axis=0)))


def _origin(select: Selector) -> str:
    """The same when a plugin file or a notebook's cell is run again."""
    return f"{select.__module__}.{select.__qualname__}"


@token_group("patches")
def _patches(trace: Trace) -> Group:
    """the tokens that each stand for a small square of the picture"""
    return trace.patch_group(np.arange(len(trace.patches)))


@token_group("image")
def _image(trace: Trace) -> Group:
    """the picture's tokens: its patches, and the layout tokens between them"""
    if trace.n_cross_keys:
        return trace.keys(range(trace.n_cross_keys))
    return trace.keys([position for span in trace.scene.layout.spans for position in span])


@token_group("text")
def _text(trace: Trace) -> Group:
    """the chat template, the question and the answer so far, without the last position"""
    return trace.rows(range(len(trace)), answer=True) - _image(trace)


@token_group("question")
def _question(trace: Trace) -> Group:
    """the sample's prompt and any text before its media, without the chat template"""
    sample = trace.sample
    before = sample.before[sample.turns[-1][0].start :]
    return _question_rows(trace, [(0, len(sample.prompt.strip()))], before)


@token_group("answer")
def _answer(trace: Trace) -> Group:
    """the answer so far"""
    return trace.rows((), answer=True)


@token_group("last")
def _last(trace: Trace) -> Group:
    """the last position, which predicts the next token of the answer"""
    return trace.rows((), last=True)


@token_group("after_image")
def _after_image(trace: Trace) -> Group:
    """the text after the first picture, with the last position"""
    later = trace.rows(range(trace.scene.first_reader, len(trace)), answer=True, last=True)
    return later - _image(trace)


@token_group("all")
def _all(trace: Trace) -> Group:
    """every token"""
    return trace.rows(range(len(trace)), answer=True, last=True) | _image(trace)


@token_group("object")
def _object(trace: Trace) -> Group:
    """the patches that overlap the box of the object that is asked about"""
    return trace.patch_group(trace.object_patches())


@token_group("object+1")
def _object_and_a_ring(trace: Trace) -> Group:
    """the object's patches, and one ring of their neighbours"""
    return trace.patch_group(trace.object_patches(rings=1))


@token_group("object+2")
def _object_and_two_rings(trace: Trace) -> Group:
    """the object's patches, and two rings of their neighbours"""
    return trace.patch_group(trace.object_patches(rings=2))


@token_group("context")
def _context(trace: Trace) -> Group:
    """the patches that are not the object's"""
    return trace.patch_group(~trace.object_patches())
