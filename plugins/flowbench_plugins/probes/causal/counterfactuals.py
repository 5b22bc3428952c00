"""What a sample is patched against: another picture, and the answer that is right for that one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from string import ascii_uppercase
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

import flowbench
from flowbench import Clip, Media, NotApplicable, Region
from flowbench_plugins.probes.circuits.setup import capitalised, plain_text, right_answer

GREY = (128, 128, 128)
OPPOSITES = {"yes": "no", "no": "yes", "true": "false", "false": "true"}
RUNNERS_UP = 100
"""How many of the likeliest tokens are searched for one that does not begin the answer."""


class Fork(NamedTuple):
    """Where the answer and its contrast part."""

    tokens: list[int]
    """The answer's, up to and with the first one that differs."""
    contrast: int
    """The contrast's token in that place."""


def counterfactual_of(trace: flowbench.Trace) -> tuple[flowbench.Trace, str]:
    """The same prompt on the counterfactual, and a word on where that comes from."""
    sample = trace.sample
    if not sample.media:
        raise NotApplicable("The sample has no picture.")
    if sample.counterfactual:
        media, origin = sample.counterfactual, "given"
    elif sample.regions:
        trace.object_patches()  # gives the reason if the model sees none of the boxes
        media, origin = _with_boxes_blanked(trace), "blanked box"
    else:
        media, origin = tuple(map(_grey, trace.clips)), "grey"
    other = trace.ask(media=media, counterfactual=())
    if (len(other), other.n_cross_keys) != (len(trace), trace.n_cross_keys):
        raise NotApplicable(
            "The counterfactual does not have as many tokens as the sample. Give it the same size."
        )
    return other, origin


def fork_of(trace: flowbench.Trace, counterfactual: flowbench.Trace) -> Fork:
    """A contrast is capitalised if its answer is. Of several, the counterfactual's likeliest."""
    answer = right_answer(trace)
    is_capitalised = trace.model.spell(answer).lstrip()[:1].isupper()
    contrasts = [
        trace.tokens_of(capitalised(text) if is_capitalised else text)
        for text in _contrasts(trace, answer)
    ]
    if not contrasts:
        return _fork_of_own_choice(counterfactual, answer)
    if fork := _fork(answer, _likeliest(counterfactual, contrasts)):
        return fork
    raise NotApplicable("The answer begins the contrast, or the contrast the answer.")


def _contrasts(trace: flowbench.Trace, answer: Sequence[int]) -> list[str]:
    """The sample's own, or else the wrong answers to a closed question."""
    sample = trace.sample
    if sample.contrast:
        return [sample.contrast]
    right = {plain_text(text) for text in (*sample.references, trace.model.spell(answer))}
    letters = [
        letter for letter, text in zip(ascii_uppercase, sample.choices, strict=False) if text
    ]
    opposites = [OPPOSITES[text] for text in sorted(right) if text in OPPOSITES]
    return [
        text for text in sample.candidates or letters or opposites if plain_text(text) not in right
    ]


def _fork_of_own_choice(counterfactual: flowbench.Trace, answer: list[int]) -> Fork:
    """The counterfactual's reply or, if that is right too, its likeliest other first token."""
    model, reply = counterfactual.model, counterfactual.reply
    right = [plain_text(text) for text in (*counterfactual.sample.references, model.spell(answer))]

    def is_other(tokens: Sequence[int]) -> bool:
        text = plain_text(model.spell(tokens))
        return not any(one.startswith(text) or text.startswith(one) for one in right if one)

    fork = _fork(answer, reply.tokens)
    if fork and is_other([*fork.tokens[:-1], fork.contrast]):
        return fork
    for token in np.argsort(-counterfactual.next_logits())[:RUNNERS_UP].tolist():
        if token != answer[0] and is_other([token]):
            return Fork(answer[:1], token)
    raise NotApplicable("The sample has no contrast, and the model offers none.")


def _fork(answer: Sequence[int], contrast: Sequence[int]) -> Fork | None:
    for place, (token, other) in enumerate(zip(answer, contrast, strict=False)):
        if token != other:
            return Fork(list(answer[: place + 1]), other)
    return None


def _likeliest(trace: flowbench.Trace, replies: Sequence[Sequence[int]]) -> list[int]:
    if len(replies) == 1:
        return list(replies[0])
    return list(max(replies, key=trace.loglikelihood))


def _with_boxes_blanked(trace: flowbench.Trace) -> tuple[Media, ...]:
    return tuple(
        _blanked(media, clip, [box for box in trace.sample.regions if box.media == index])
        for index, (media, clip) in enumerate(zip(trace.sample.media, trace.clips, strict=True))
    )


def _blanked(media: Media, clip: Clip, regions: Sequence[Region]) -> Media:
    def load() -> Clip:
        frames = [frame.copy() for frame in clip.frames]
        for region in regions:
            if region.frame < len(frames):  # a short video has fewer frames than were asked for
                start, end = np.reshape(region.box, (2, 2)) / clip.scale
                corners = *np.floor(start), *(np.ceil(end) - 1).clip(min=np.floor(start))
                ImageDraw.Draw(frames[region.frame]).rectangle(corners, GREY)
        return replace(clip, frames=tuple(frames))

    return Media(f"{media.key} without {regions}", load, media.is_video)


def _grey(clip: Clip) -> Media:
    """Its key lets consecutive pictures of one size share the model's work on it."""
    size = clip.frames[0].size
    grey = replace(clip, frames=(Image.new("RGB", size, GREY),) * len(clip.frames))
    return Media(f"grey {size} {clip.size} {clip.times}", lambda: grey, clip.is_video)
