"""What a probe works with: one sample's pass, to edit and to read. Numbers are NumPy arrays."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from flowbench.engine import readouts
from flowbench.engine.branch import Branch, Prefill
from flowbench.engine.decoding import next_logits
from flowbench.engine.devices import to_numpy
from flowbench.engine.edits import Cut, Edit, Group
from flowbench.engine.policies import Contrastive, OnHost
from flowbench.engine.prefill import prefill
from flowbench.inputs.geometry import Patches
from flowbench.inputs.media import Clip
from flowbench.inputs.sample import Sample
from flowbench.model.groups import named_group, parse_flow
from flowbench.model.patch_features import read_features, with_features
from flowbench.model.prompts import continued
from flowbench.model.replies import JointReply, Reply
from flowbench.model.scenes import PixelChange, Prompt, Scene

if TYPE_CHECKING:
    from flowbench.model.model import Model

Floats = NDArray[np.float32]


@dataclass(eq=False, repr=False)
class Trace:
    """A prompt that the model has read. An edit gives a new trace and leaves this one as it is."""

    model: Model
    sample: Sample
    scene: Scene
    text: str
    ids: list[int]
    prefix: Prefill
    """The scene's keys. The model keeps them for other questions as long as a trace holds them."""
    prefill: Prefill
    """The whole prompt's keys, before any cut."""
    edit: Edit = ()
    _predicting_states: dict[tuple[int, ...], Tensor] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        """The number of tokens in the prompt."""
        return len(self.ids)

    @property
    def patches(self) -> Patches:
        return self.scene.layout.patches

    @property
    def clips(self) -> Sequence[Clip]:
        return self.scene.clips

    @property
    def branch(self) -> Branch:
        return Branch(self.prefill.feed, self.prefill, self.edit)

    @property
    def n_cross_keys(self) -> int:
        """How many keys the picture has in cross-attention layers; 0 in a model without any."""
        cross = self.prefill.feed.cross
        return 0 if cross is None else len(cross.states)

    def random(self, purpose: str = "") -> np.random.Generator:
        """Depends on the seed, the sample's id and `purpose`, and on nothing else in the run."""
        keys = (zlib.crc32(text.encode()) for text in (self.sample.id, purpose))
        return np.random.default_rng([self.model.seed, *keys])

    # Groups

    def group(self, name: str) -> Group:
        """One of `flowbench.GROUPS`."""
        return named_group(self, name)

    def flow(self, text: str) -> tuple[Group, Group]:
        """The two groups of `SOURCE->TARGET`."""
        ends = parse_flow(text)
        return self.group(ends.source), self.group(ends.target)

    def rows(self, positions: ArrayLike, *, answer: bool = False, last: bool = False) -> Group:
        """The group of these prompt positions and, if asked, of the answer's rows and of last."""
        return Group.of(len(self), self.n_cross_keys, positions=positions, answer=answer, last=last)

    def patch_group(self, chosen: ArrayLike) -> Group:
        """The group of some patches, given by their indices or by a flag for each."""
        if self.n_cross_keys:
            return Group.of(len(self), self.n_cross_keys, cross=self._positions_of(chosen))
        return self.rows(self._positions_of(chosen))

    def object_patches(self, rings: int = 0) -> NDArray[np.bool_]:
        """[patches]: those on the sample's object, and in so many rings around it."""
        return self.scene.patches_on(self.sample.regions, rings)

    # Edits

    def cut(self, *cuts: Cut) -> Trace:
        """This trace with these cuts too. Nothing is computed until something is read."""
        return replace(self, edit=(*self.edit, *cuts))

    def replace_patches(self, chosen: ArrayLike, features: ArrayLike) -> Trace:
        """This trace with other features in some patches. Streams that are left out become 0.

        `features` is [hidden] or [streams, hidden] for all of them, or [patches, streams, hidden].
        """
        positions = self._positions_of(chosen)
        if not len(positions):
            return self
        branch = with_features(self.prefill, positions, features)
        return replace(self, prefill=prefill(self.model.decoder, [branch])[0])

    def with_pixels(self, change: PixelChange) -> Trace:
        """This trace with a change to the processor's pixel values. The vision tower runs again."""
        prompt = Prompt(self.sample, self.scene, self.text, self.ids)
        return self.model.read([prompt.with_pixels(change)])[0].cut(*self.edit)

    def ask(self, **changes: Any) -> Trace:
        """The clean trace of this sample with some fields changed, such as `prompt` or `media`."""
        return self.model.trace([replace(self.sample, **changes)])[0]

    # Replies

    @property
    def reply(self) -> Reply:
        """The greedy reply; or the likeliest of the sample's candidates, if it has any."""
        return self.model.replies([self])[0]

    def as_answer(self) -> Trace | Reply:
        """For a `Finding` with many traces that have keys of their own, as after `replace_patches`.

        This trace, for the runner to decode along with others. If its keys would take much of the
        memory budget, its reply instead, so that they can be freed at once.
        """
        is_large = self.prefill.spans[-1].slab.nbytes > self.model.decoder.budget.edited // 8
        return self.reply if is_large else self

    def contrast(self, other: Trace, strength: float, cutoff: float) -> JointReply:
        """Decode from `(1 + strength) * logits - strength * other's logits`, when it is asked for.

        A token must have at least `cutoff` times this trace's largest probability.
        """
        if not 0 < cutoff <= 1:
            raise ValueError(f"The cutoff must be above 0 and at most 1, not {cutoff}.")
        return JointReply((self, other), Contrastive(strength, cutoff))

    def reply_with(self, other: Trace, choose: Callable[[Floats, Floats], int]) -> Reply:
        """Decode two traces in step. `choose` picks each token from their two sets of logits."""
        return JointReply((self, other), OnHost(choose)).reply

    def tokens_of(self, reply: str) -> list[int]:
        """A reply's tokens as they would follow this prompt."""
        prompt = self.model.tokens(self.text)
        whole = self.model.tokens(continued(self.text, reply))
        return whole[len(prompt) :] if whole[: len(prompt)] == prompt else self.model.tokens(reply)

    # Readouts

    def next_logits(self) -> Floats:
        """[vocabulary]: the logits of the reply's first token."""
        return to_numpy(next_logits(self.model.decoder, self.branch))

    def logprobs(self, tokens: Sequence[int], temperature: float = 1.0) -> Floats:
        """[tokens]: the log-probability of each token of a reply, given those before it."""
        unedited: Floats = self.logprobs_under([()], tokens, temperature)[0]
        return unedited

    def logprobs_under(
        self, edits: Sequence[Edit], tokens: Sequence[int], temperature: float = 1.0
    ) -> Floats:
        """[edits, tokens], all in one replay. An edit that cuts nothing equals `()` exactly."""
        self.model.prompter.check_length(len(self) + len(tokens) - 1)
        edits = [(*self.edit, *edit) for edit in edits]
        decoder = self.model.decoder
        return to_numpy(readouts.logprobs(decoder, self.prefill, tokens, edits, temperature))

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

    def patch_features(self) -> Floats:
        """[patches, streams, hidden]: the embeddings, then what any early layers add."""
        return read_features(self.prefill.feed, self.patches.position)

    def _positions_of(self, patches: ArrayLike) -> NDArray[np.intp]:
        index = np.asarray(patches)
        positions: NDArray[np.intp] = self.patches.position[index if index.size else []]
        return positions

    def _predicting(self, tokens: tuple[int, ...]) -> Tensor:
        if tokens not in self._predicting_states:
            states = readouts.predicting_states(self.model.decoder, self.prefill, tokens, self.edit)
            self._predicting_states[tokens] = states
        return self._predicting_states[tokens]
