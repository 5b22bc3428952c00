"""What a probe works with: one sample's pass, to edit and to read. Numbers are NumPy arrays."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from flowbench.engine import readouts
from flowbench.engine.clean import clean_pass
from flowbench.engine.context import Branch, Context
from flowbench.engine.decoding import Stream
from flowbench.engine.edits import Cut, Edit, Group
from flowbench.engine.feed import Feed
from flowbench.errors import NotApplicable
from flowbench.inputs.geometry import Layout, Patches
from flowbench.inputs.media import Clip
from flowbench.inputs.sample import BoxUnits, Sample
from flowbench.model.prompts import continued

if TYPE_CHECKING:
    from flowbench.model.model import Model

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Reply:
    text: str
    tokens: tuple[int, ...]
    """Without the closing token."""


@dataclass(frozen=True, eq=False)
class Scene:
    """What the questions on one picture share: the prompt up to the end of the media."""

    clips: Sequence[Clip]
    text: str
    """The whole prompt that it was made from, as text and as `ids`."""
    ids: list[int]
    layout: Layout
    first_reader: int
    """The row after the first picture or, under cross-attention, its placeholder."""
    box_units: BoxUnits | None
    context: Context

    @property
    def length(self) -> int:
        return len(self.context)

    @property
    def feed(self) -> Feed:
        return self.context.feed


@dataclass(eq=False, repr=False)
class Trace:
    """A prompt that the model has read. An edit gives a new trace and leaves this one as it is."""

    model: Model
    sample: Sample
    scene: Scene
    text: str
    ids: list[int]
    context: Context
    edit: Edit = ()

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def patches(self) -> Patches:
        return self.scene.layout.patches

    @property
    def clips(self) -> Sequence[Clip]:
        return self.scene.clips

    @property
    def branch(self) -> Branch:
        return Branch(self.context.feed, self.context, self.edit)

    def random(self, purpose: str = "") -> np.random.Generator:
        """Depends on the seed, the sample's id and `purpose`, and on nothing else in the run."""
        keys = (zlib.crc32(text.encode()) for text in (self.sample.id, purpose))
        return np.random.default_rng([self.model.seed, *keys])

    # Groups

    def group(self, name: str) -> Group:
        """One of `flowbench.GROUPS`."""
        if name == "patches":
            return self._keys(self.patches.position)
        if name == "image":
            spans = [at for span in self.scene.layout.spans for at in span]
            return self._keys(range(self._n_cross) if self._n_cross else spans)
        if name == "text":
            return self.rows(range(len(self)), answer=True) - self.group("image")
        if name == "after_image":
            later = self.rows(range(self.scene.first_reader, len(self)), answer=True, last=True)
            return later - self.group("image")
        if name == "all":
            return self.rows(range(len(self)), answer=True, last=True) | self.group("image")
        if name in ("answer", "last"):
            return self.rows((), answer=name == "answer", last=name == "last")
        if name == "question":
            return self.rows(self._question())
        if name == "context":
            return self.patch_group(~self.object_patches())
        rings = {"object": 0, "object+1": 1, "object+2": 2}[name]
        return self.patch_group(self.object_patches(rings))

    def rows(self, positions: ArrayLike, *, answer: bool = False, last: bool = False) -> Group:
        return Group.of(len(self), self._n_cross, positions=positions, answer=answer, last=last)

    def patch_group(self, chosen: ArrayLike) -> Group:
        """The patches of these indices, or flags."""
        index = np.asarray(chosen)
        return self._keys(self.patches.position[index] if index.size else ())

    def object_patches(self, rings: int = 0) -> NDArray[np.bool_]:
        """[patches]: those on the sample's object, and in so many rings around it."""
        if not self.sample.regions:
            raise NotApplicable("The sample has no box.")
        found = self.patches.overlapping(
            replace(region, box=_within(region.box, self.clips[region.media].size))
            for region in self.sample.regions
        )
        if not found.any():
            raise NotApplicable("No patch shows the box: it is empty, outside or cropped away.")
        return self.patches.grown(found, rings)

    # Edits

    def cut(self, *cuts: Cut) -> Trace:
        """With these cuts too. Nothing is computed until something is read."""
        return replace(self, edit=(*self.edit, *cuts))

    def patch_features(self) -> Floats:
        """[patches, streams, hidden]: the embeddings, then what any early layers add."""
        return patch_features(self.context.feed, self.patches)

    @torch.no_grad()
    def replace_patches(self, chosen: ArrayLike, features: ArrayLike) -> Trace:
        """With other features, [streams, hidden], in those patches. Streams left out are 0."""
        feed = self.context.feed
        at = torch.as_tensor(self.patches.position[np.asarray(chosen)])
        given = torch.as_tensor(np.atleast_2d(features)).to(feed.embeddings)
        streams = [stream.clone() for stream in _streams(feed)]
        for index, stream in enumerate(streams):
            stream[at] = given[index].to(stream) if index < len(given) else 0
        if feed.cross is not None:
            branch = Branch(replace(feed, cross=replace(feed.cross, states=streams[0])), None)
        else:
            additions = dict(zip(feed.additions, streams[1:], strict=True))
            feed = replace(feed, embeddings=streams[0], additions=additions)
            branch = Branch(feed, self.context, clean=int(at.min()))
        return replace(self, context=clean_pass(self.model.decoder, [branch])[0])

    def with_pixels(self, change: Callable[[Floats], NDArray[Any]]) -> Trace:
        """With a change to the processor's pixel values. The vision tower runs again."""
        return self.model.trace([self.sample], change)[0].cut(*self.edit)

    def ask(self, **changes: Any) -> Trace:
        """The clean trace of this sample with some fields changed, such as `prompt` or `media`."""
        return self.model.trace([replace(self.sample, **changes)])[0]

    # Readouts

    @cached_property
    def reply(self) -> Reply:
        """Greedy; or the likeliest of the sample's candidates, if it has any."""
        candidates = self.sample.candidates
        if not candidates:
            return self.model.replies([self])[0]
        spelt = [self.tokens_of(candidate) for candidate in candidates]
        if all(len(tokens) == 1 for tokens in spelt):
            scores = self.next_logits()[[tokens[0] for tokens in spelt]]
        else:
            scores = np.array([self.logprobs(tokens).sum() for tokens in spelt])
        best = int(scores.argmax())
        return Reply(candidates[best], tuple(spelt[best]))

    @property
    def has_reply(self) -> bool:
        return "reply" in self.__dict__

    def tokens_of(self, reply: str) -> list[int]:
        """A reply's tokens as they would follow this prompt."""
        prompt = self.model.tokens(self.text)
        whole = self.model.tokens(continued(self.text, reply))
        return whole[len(prompt) :] if whole[: len(prompt)] == prompt else self.model.tokens(reply)

    def next_logits(self) -> Floats:
        """[vocabulary]: of the reply's first token."""
        return to_numpy(Stream(self.model.decoder, [self.branch]).logits()[0])

    def logprobs(self, tokens: Sequence[int], temperature: float = 1.0) -> Floats:
        """[tokens]: of each token of a reply, given those before it."""
        found: Floats = self.logprobs_under([()], tokens, temperature)[0]
        return found

    def logprobs_under(
        self, edits: Sequence[Edit], tokens: Sequence[int], temperature: float = 1.0
    ) -> Floats:
        """[edits, tokens], all in one replay. An edit that cuts nothing equals `()` exactly."""
        self.model.prompter.check_length(len(self) + len(tokens) - 1)
        edits = [(*self.edit, *edit) for edit in edits]
        decoder = self.model.decoder
        return to_numpy(readouts.logprobs(decoder, self.context, tokens, edits, temperature))

    def divergence(self, other: Trace, tokens: Sequence[int]) -> Floats:
        """[tokens]: KL(this || other) of the next token, at each position of a reply."""
        first, second = self._predicting(tuple(tokens)), other._predicting(tuple(tokens))
        return to_numpy(readouts.divergence(self.model.decoder, first, second))

    def attention(self, rows: Group, keys: Group) -> Floats:
        """[layers, rows, keys]: the prompt's weights, averaged over heads.

        Only the layers that have those keys count: for a cross-attention model, a few.
        """
        return to_numpy(readouts.attention_weights(self.model.decoder, self.branch, rows, keys))

    def attention_gradients(self, token: int, keys: Group) -> Floats:
        """[layers, heads, keys]: of a first token's log-probability, by the last row's weights."""
        decoder = self.model.decoder
        return to_numpy(readouts.attention_gradients(decoder, self.branch, token, keys))

    def hidden_states(self, positions: Sequence[int]) -> Iterator[Floats]:
        """Each layer's output at those positions of the prompt: [positions, hidden]."""
        return map(to_numpy, readouts.hidden_states(self.model.decoder, self.branch, positions))

    def reply_with(self, other: Trace, choose: Callable[[Floats, Floats], int]) -> Reply:
        """Decode two traces in step. `choose` picks each token from their two sets of logits."""
        stream, tokens = Stream(self.model.decoder, [self.branch, other.branch]), []
        while True:
            tokens.append(int(choose(*to_numpy(stream.logits()))))
            if self.model.ends(self, tokens):
                return self.model.reply_from(self, tokens)
            stream.advance(tokens[-1:] * 2)

    @property
    def _n_cross(self) -> int:
        cross = self.context.feed.cross
        return 0 if cross is None else len(cross.states)

    def _keys(self, indices: ArrayLike) -> Group:
        if self._n_cross:
            return Group.of(len(self), self._n_cross, cross=indices)
        return self.rows(indices)

    def _question(self) -> NDArray[np.intp]:
        pieces = self.model.pieces(self.ids[self.scene.length :])
        question = self.sample.prompt.strip()
        start = "".join(pieces).find(question)
        if start < 0:
            raise NotApplicable("The chat template does not put the question after the media.")
        ends = np.cumsum([len(piece) for piece in pieces])
        first, final = np.searchsorted(ends, [start + 1, start + len(question)])
        return self.scene.length + np.arange(first, final + 1)

    @cached_property
    def _predicted(self) -> dict[tuple[int, ...], Tensor]:
        return {}

    def _predicting(self, tokens: tuple[int, ...]) -> Tensor:
        if tokens not in self._predicted:
            states = readouts.predicting_states(self.model.decoder, self.context, tokens, self.edit)
            self._predicted[tokens] = states
        return self._predicted[tokens]


def to_numpy(tensor: Tensor) -> Floats:
    return tensor.float().cpu().numpy()


def patch_features(feed: Feed, patches: Patches) -> Floats:
    return np.stack([to_numpy(stream[patches.position]) for stream in _streams(feed)], axis=1)


def _streams(feed: Feed) -> list[Tensor]:
    """Every tensor through which the patches enter the decoder."""
    return [feed.cross.states] if feed.cross else [feed.embeddings, *feed.additions.values()]


def _within(box: Sequence[float], size: tuple[int, int]) -> tuple[float, float, float, float]:
    return max(box[0], 0), max(box[1], 0), min(box[2], size[0]), min(box[3], size[1])
