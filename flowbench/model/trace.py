"""What a probe works with: one sample's pass, to edit and to read. Numbers are NumPy arrays."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from flowbench.engine import readouts
from flowbench.engine.branch import Branch, Prefill
from flowbench.engine.changes import Change
from flowbench.engine.decoding import next_logits
from flowbench.engine.decoding_settings import Decoding
from flowbench.engine.devices import to_numpy
from flowbench.engine.groups import Group, indices
from flowbench.engine.policies import Contrastive, OnHost, Policy
from flowbench.engine.prefill import prefill
from flowbench.engine.search import Ending, Search
from flowbench.errors import UsageError
from flowbench.inputs.geometry import Patches
from flowbench.inputs.media import Clip
from flowbench.inputs.sample import Box, Sample
from flowbench.model import following_up, groups, patching, reading
from flowbench.model.binding import Binder, without_own_copies
from flowbench.model.edits import AnyEdit, At, Edit, Numbers
from flowbench.model.patch_features import read_features, with_features
from flowbench.model.prompts import continued
from flowbench.model.replies import JointReply, Reply
from flowbench.model.scenes import PixelChange, Prompt, Scene
from flowbench.model.values import Values
from flowbench.results.display import PatchMap, Shown

if TYPE_CHECKING:
    from flowbench.model.model import Model

Floats = NDArray[np.float32]


@dataclass(eq=False, repr=False)
class Trace(Shown):
    """A prompt that the model has read. An edit gives a new trace and leaves this one as it is."""

    model: Model
    sample: Sample
    scene: Scene
    text: str
    ids: list[int]
    prefix: Prefill
    """The scene's keys. The model keeps them for other questions as long as a trace holds them."""
    prefill: Prefill
    """The whole prompt's keys, before `edit`."""
    state: Hashable
    """The model's, when it computed those."""
    edit: tuple[Change, ...] = ()
    _predicting_states: dict[Hashable, Tensor] = field(default_factory=dict, init=False)

    def __repr__(self) -> str:
        return f"<Trace {self.sample.id!r}: {len(self)} tokens, {len(self.edit)} edits>"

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
        return Branch(self.prefill.feed, self.prefill, without_own_copies(self.edit, self.prefill))

    @property
    def is_plain(self) -> bool:
        """Whether it has no edit and no replaced patch, so that `prefix` holds its picture."""
        return not self.edit and self.prefill.feed.streams[0] is self.prefix.feed.streams[0]

    @property
    def binder(self) -> Binder:
        """Works out what edits and sites mean for this prompt."""
        return Binder(self.model.decoder, self.rows(()), cache(self.group))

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

    def group(
        self,
        name: str | None = None,
        *,
        box: Box | None = None,
        frame: Numbers = None,
        media: int | None = None,
        phrase: str | None = None,
    ) -> Group:
        """The tokens of one of `flowbench.GROUPS`; of a `phrase` of the question; or the patches
        that show a `box` in pixels, some frames, or one of the `media` (by default the first)."""
        by_place = any(part is not None for part in (box, frame, media))
        if (name is not None) + (phrase is not None) + by_place != 1:
            raise UsageError("Give a group's name, or a phrase, or any of box, frame and media.")
        if name is not None:
            return groups.named_group(self, name)
        if phrase is not None:
            return groups.phrase_group(self, phrase)
        return groups.region_group(self, box, frame, media or 0)

    def flow(self, text: str) -> tuple[Group, Group]:
        """The two groups of `SOURCE->TARGET`."""
        ends = groups.parse_flow(text)
        return self.group(ends.source), self.group(ends.target)

    def rows(self, positions: ArrayLike, *, answer: bool = False, last: bool = False) -> Group:
        """The group of these prompt positions and, if asked, of the answer's rows and of last."""
        return self._group_of(positions=positions, answer=answer, last=last)

    def keys(self, positions: ArrayLike) -> Group:
        """The group of these keys: rows or, where the picture lies in them, cross-attention's."""
        return self._group_of(cross=positions) if self.n_cross_keys else self.rows(positions)

    def patch_group(self, chosen: ArrayLike) -> Group:
        """The group of some patches, given by their indices or by a flag for each."""
        return self.keys(self._positions_of(chosen))

    def object_patches(self, rings: int = 0) -> NDArray[np.bool_]:
        """[patches]: those on the sample's object, and in so many rings around it."""
        return self.scene.patches_on(self.sample.regions, rings)

    # Edits

    def edited(self, *edits: AnyEdit) -> Trace:
        """This trace with these edits too. Nothing is computed until something is read."""
        return replace(self, edit=(*self.edit, *self.binder.edit(edits)))

    cut = edited
    """The same as `edited`."""

    def replace_patches(self, chosen: ArrayLike, features: ArrayLike) -> Trace:
        """This trace with other features in some patches. Streams that are left out become 0.

        `features` is [hidden] or [streams, hidden] for all of them, or [patches, streams, hidden].
        """
        self.model.require_current(self)
        branch = with_features(self.prefill, self._positions_of(chosen), features)
        return replace(self, prefill=prefill(self.model.decoder, [branch])[0]) if branch else self

    def with_ranks(self, ranks: ArrayLike) -> Trace:
        """This trace with the patches in another order, given by a rank from 0 for each.

        In a run of adjacent patches, each takes the run's first position plus its rank, and sees
        those whose rank is no higher. What follows goes on after the highest.
        """
        self.model.require_current(self)
        if self.n_cross_keys:
            raise UsageError("This model's patches are keys of its cross-attention, in no order.")
        if self.model.linear_layers:
            raise UsageError("`with_ranks` is not defined in linear-attention layers.")
        feed = self.prefill.feed
        prefix = self.model.ranked_prefix(feed, self.patches.position, ranks)
        branch = Branch(replace(prefix.feed, text=feed.text, tokens=feed.tokens), prefix)
        [whole] = prefill(self.model.decoder, [branch], keep_queries=True)
        return replace(self, prefix=prefix, prefill=whole)

    def with_pixels(self, change: PixelChange) -> Trace:
        """This trace with a change to the processor's pixel values. The vision tower runs again."""
        if self.prefill.feed.streams[0] is not self.prefix.feed.streams[0]:
            raise UsageError("New pixels would undo `replace_patches`. Change the pixels first.")
        if self.prefill.feed.ranks is not None:
            raise UsageError("New pixels would undo `with_ranks`. Change the pixels first.")
        prompt = Prompt(self.sample, self.scene, self.text, self.ids)
        return self.model.read([prompt.with_pixels(change)])[0].edited(*self.edit)

    def ask(self, **changes: Any) -> Trace:
        """The clean trace of this sample with some fields changed, such as `prompt` or `media`."""
        return self.model.trace([replace(self.sample, **changes)])[0]

    def blind(self) -> Trace:
        """The clean trace of the same words, with no picture."""
        return self.model.trace([self.sample.without_media()])[0]

    def follow_up(self, prompt: str, reply: str | None = None, **changes: Any) -> Trace:
        """The next turn, on this trace's keys: after its reply, or after this `reply`.

        `changes` are further fields of the new sample, such as its `references`.
        """
        self.model.require_current(self)
        return following_up.next_turn(self, prompt, reply, changes)

    # Replies

    @property
    def reply(self) -> Reply:
        """The reply, by the sample's `decoding`; or the likeliest of its candidates, if any."""
        return self.model.replies([self])[0]

    def decoded(self, **settings: Any) -> Trace:
        """This trace with some fields of its `Decoding` changed, such as `num_beams=5`."""
        decoding: Decoding = replace(self.sample.decoding, **settings)
        return replace(self, sample=replace(self.sample, decoding=decoding))

    def searched(self, search: Callable[[Ending], Search]) -> JointReply:
        """Decode by a search of your own, when it is asked for. `search` makes it."""
        if self.sample.decoding.temperature:
            raise UsageError("A search draws nothing at random. Take away the temperature.")
        return JointReply((self,), Policy(self.sample.decoding), search)

    def as_answer(self) -> Trace | Reply:
        """For a `Finding` with many traces that have keys of their own, as after `replace_patches`.

        This trace, for the runner to decode along with others. If its keys would take much of the
        memory budget, its reply instead, so that they can be freed at once.
        """
        decoder, cross = self.model.decoder, self.prefill.cross
        size = len(self) * decoder.cache_bytes + (cross.slab.nbytes if cross else 0)
        return self.reply if size > decoder.budget.edited // 8 else self

    def contrast(self, other: Trace, strength: float, cutoff: float) -> JointReply:
        """Decode from `(1 + strength) * logits - strength * other's logits`, when it is asked for.

        A token must have at least `cutoff` times this trace's largest probability. The sample's
        `decoding` then applies to those logits: they can be drawn from, or searched with beams.
        """
        if not 0 < cutoff <= 1:
            raise UsageError(f"The cutoff must be above 0 and at most 1, not {cutoff}.")
        return JointReply(
            (self, other), Policy(self.sample.decoding, Contrastive(strength, cutoff))
        )

    def reply_with(self, other: Trace, choose: Callable[[Floats, Floats], int]) -> Reply:
        """Decode two traces in step. `choose` picks each token from their two sets of logits."""
        return JointReply((self, other), Policy(mix=OnHost(choose))).reply

    def tokens_of(self, reply: str) -> list[int]:
        """A reply's tokens as they would follow this prompt."""
        prompt = self.model.tokens(self.text)
        whole = self.model.tokens(continued(self.text, reply))
        return whole[len(prompt) :] if whole[: len(prompt)] == prompt else self.model.tokens(reply)

    # Readouts

    def next_logits(self) -> Floats:
        """[vocabulary]: the logits of the reply's first token."""
        self.model.require_current(self)
        return to_numpy(next_logits(self.model.decoder, self.branch))

    def logprobs(self, tokens: Sequence[int], temperature: float = 1.0) -> Floats:
        """[tokens]: the log-probability of each token of a reply, given those before it."""
        unedited: Floats = self.logprobs_under([()], tokens, temperature)[0]
        return unedited

    def loglikelihood(self, tokens: Sequence[int]) -> float:
        """The sum of `logprobs`, but for rounding. On a trace with no edit it takes a pass less,
        and none for one token. To compare edits, use `logprobs_under`."""
        if self.edit:
            return float(self.logprobs(tokens).sum())
        tokens = self._answer(tokens)
        return float(readouts.plain_logprobs(self.model.decoder, self.prefill, tokens).sum())

    def logprobs_under(
        self, edits: Sequence[Edit], tokens: Sequence[int], temperature: float = 1.0
    ) -> Floats:
        """[edits, tokens], all in one replay. An edit that does nothing equals `()` exactly."""
        tokens = self._answer(tokens)
        if not temperature > 0 or not len(edits):
            raise UsageError("Give at least one edit, and a temperature above 0.")
        decoder, acting = self.model.decoder, self._acting(edits, tokens)
        return to_numpy(readouts.logprobs(decoder, self.prefill, tokens, acting, temperature))

    def logit_differences(
        self, edits: Sequence[Edit], tokens: Sequence[int], contrast: int
    ) -> Floats:
        """[edits]: the last token's logit less that of the token `contrast`, all in one replay."""
        tokens, [contrast] = self._answer(tokens), self.model.checked([contrast])
        if not len(edits):
            raise UsageError("Give at least one edit. `[[]]` is the plain model.")
        decoder, acting = self.model.decoder, self._acting(edits, tokens)
        return to_numpy(readouts.logit_differences(decoder, self.prefill, tokens, acting, contrast))

    def patched(
        self, source: Trace, sites: Sequence[At], tokens: Sequence[int], contrast: int
    ) -> Floats:
        """[sites]: the logit difference with each site, in turn, set to what `source` has there."""
        with self.model.checked_once():
            return patching.patched(self, source, sites, self._answer(tokens), contrast)

    def attribution(self, source: Trace, at: At, tokens: Sequence[int], contrast: int) -> Values:
        """A linear estimate of how far `patched` would move the logit difference, for each layer
        and row, and at "head" for each head: `(source's values - these) · gradient`."""
        [contrast] = self.model.checked([contrast])
        with self.model.checked_once():
            return patching.attribution(self, source, at, self._answer(tokens), contrast)

    def divergence(self, other: Trace, tokens: Sequence[int]) -> Floats:
        """[tokens]: KL(this || other) of the next token, at each position of a reply."""
        self.model.require_current(other)
        edited = bool(self.edit or other.edit)  # then both are replayed, so that they round alike
        first, second = (trace._predicting(tokens, replayed=edited) for trace in (self, other))
        return to_numpy(readouts.divergence(self.model.decoder, first, second))

    def read(self, at: At, tokens: Sequence[int] = ()) -> Values:
        """A site's values, after any writes to it. With `tokens`, for that answer too."""
        return self._readout(at, tokens).whole()

    def gradient(self, at: At, tokens: Sequence[int], contrast: int | None = None) -> Values:
        """The gradient of the tokens' log-probability by a site's values.

        With `contrast`, that of the last token's logit less this token's.
        """
        return self._readout(at, tokens, contrast).whole(gradient=True)

    def scan(
        self,
        at: At,
        tokens: Sequence[int] = (),
        *,
        gradient: bool = False,
        contrast: int | None = None,
    ) -> Iterator[Values]:
        """`read` or `gradient`, in chunks that fit the memory budget. Gradients come backwards."""
        return self._readout(at, tokens, contrast).chunks(gradient=gradient)

    def attention(self, rows: Group | str, keys: Group | str) -> Floats:
        """[layers, rows, keys]: the prompt's weights, averaged over heads.

        Only the layers that have those keys count: for a cross-attention model, a few. Among the
        keys, the prompt's final position and last are one column.
        """
        self.model.require_current(self)
        return reading.mean_attention(self, self.binder.group(rows), self.binder.group(keys))

    def attention_map(self, rows: Group | str = "last", layers: Numbers = None) -> PatchMap:
        """The rows' attention to each patch, averaged over them, the heads and the layers."""
        return reading.attention_map(self, rows, layers)

    def patch_map(self, values: ArrayLike, title: str = "") -> PatchMap:
        """A number for each patch, which a notebook shows over the picture."""
        if np.shape(values) != (len(self.patches),):
            raise UsageError(f"Give {len(self.patches)} values, not an array {np.shape(values)}.")
        return PatchMap(title, np.asarray(values, np.float32), self.patches, self.clips)

    def attention_gradients(self, token: int, keys: Group | str) -> Floats:
        """[layers, heads, keys]: of a first token's log-probability, by the last row's weights."""
        at = At("weights", "last", keys=reading.in_the_prompt(self.binder.group(keys)))
        return self.gradient(at, [token]).numpy()[:, 0]

    def hidden_states(self, positions: Sequence[int]) -> Iterator[Floats]:
        """Each layer's output at those positions of the prompt: [positions, hidden]."""
        distinct, order = np.unique(indices(positions, len(self), "position"), return_inverse=True)
        at = At("residual", reading.in_the_prompt(self.rows(distinct)))
        return (to_numpy(layer.tensor[0])[order] for layer in self.scan(at))

    def patch_features(self) -> Floats:
        """[patches, streams, hidden]: the embeddings, then what any early layers add."""
        return read_features(self.prefill.feed, self.patches.position)

    def _group_of(self, **members: Any) -> Group:
        return Group.of(len(self), self.n_cross_keys, prompt=self._tokens_key, **members)

    @cached_property
    def _tokens_key(self) -> int:
        return hash(tuple(self.ids))

    def _positions_of(self, patches: ArrayLike) -> NDArray[np.intp]:
        return self.patches.position[indices(patches, len(self.patches), "patch")]

    def _answer(self, tokens: Sequence[int], at_least: int = 1) -> list[int]:
        """The tokens, once it is known that they can be scored after this trace."""
        self.model.require_current(self)
        tokens = self.model.checked(tokens, at_least)
        self.model.prompter.check_length(len(self) + len(tokens) - 1)
        return tokens

    def _acting(self, edits: Sequence[Edit], tokens: Sequence[int]) -> list[Sequence[Change]]:
        """Each edit after this trace's own, as the changes that do anything."""
        binder = self.binder
        bound = ((*self.edit, *binder.edit(edit)) for edit in edits)
        return [without_own_copies(edit, self.prefill, tokens) for edit in bound]

    def _readout(
        self, at: At, tokens: Sequence[int], contrast: int | None = None
    ) -> reading.Readout:
        if contrast is not None:
            [contrast] = self.model.checked([contrast])
        tokens = self._answer(tokens, at_least=0)
        return reading.Readout(self, self.binder.location(at), tokens, contrast)

    def _predicting(self, tokens: Sequence[int], *, replayed: bool) -> Tensor:
        answer = tuple(self._answer(tokens))
        if (answer, replayed) not in self._predicting_states:
            edit = without_own_copies(self.edit, self.prefill, answer) if replayed else None
            states = readouts.predicting_states(self.model.decoder, self.prefill, answer, edit)
            self._predicting_states[answer, replayed] = states
        return self._predicting_states[answer, replayed]
