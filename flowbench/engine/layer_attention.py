"""One layer's attention in one pass: its output, and the weights of rows that need them."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from flowbench.engine import attention, reweighing
from flowbench.engine.attention import ALL, Mask, Segment
from flowbench.engine.batch import Owners
from flowbench.engine.changes import Reweighing, RowLabels
from flowbench.engine.devices import upload
from flowbench.engine.kernels import KeyValues
from flowbench.engine.masks import KeySet, Masks
from flowbench.engine.reweighing import BranchAxes, Edges, Indices
from flowbench.engine.rows import PADDING, Places

MASK_ROWS = 1024
"""A mask is built for so many rows at a time, so that none grows with the prompt's square."""
WEIGHT_BYTES = 32
"""For each head, row and key: a float32 score, and its copies on the way through the softmax."""
SHORT_PASS = 64
"""Up to so many rows a branch, the rules of all branches are applied at once."""


@dataclass(frozen=True)
class LayerAttention:
    """A layer's queries [branches, heads, rows, width], and the keys that they will read."""

    layer: int
    is_cross: bool
    query: Tensor
    scale: float
    rows: Places
    keys: Sequence[tuple[KeySet, KeyValues]]
    masks: Masks
    owners: Owners
    reweighings: Mapping[int, Sequence[Reweighing]]
    """By branch."""
    known_edges: dict[Hashable, list[Edges]]
    """The batch's, which later layers and steps use again."""
    may_see_nothing: bool
    working_bytes: int

    def output(self) -> Tensor:
        """[branches, rows, heads, width]. In a long pass, only reweighed rows leave the kernel."""
        if self.reweighings and self._is_short:
            segments = self._segments(ALL)
            return attention.mix(self._all_weights(segments), segments)
        output = self._fused()
        for branch, changes in self.reweighings.items():
            output = output.clone() if output.requires_grad else output
            rows = np.unique(np.concatenate([self.rows.members(branch, c.target) for c in changes]))
            for run in self.runs(rows):
                mixed = attention.mix(
                    self.weights(run, branch)[None], self.segments_of(run, branch)
                )
                output[branch, upload(run, output.device)] = mixed[0]
        return output

    def among(self, staying: KeyValues) -> Tensor:
        """The output of rows that stay, in their order, if the others' leaving is the only edit.

        `query` and `staying` are those rows' alone. All of them see the same earlier keys.
        """
        final = slice(len(self.rows) - 1, len(self.rows))
        segments = [self._segment(keys, stored, final) for keys, stored in self.keys[:-1]]
        segments.append(Segment(ALL, staying, causal=True))
        return attention.attend(self.query, segments, self.scale, may_see_nothing=False)

    def runs(self, rows: Indices) -> Iterator[Indices]:
        """Rising rows, in runs whose weights fit the memory budget."""
        n_keys = sum(len(keys.places) for keys, _ in self.keys)
        step = self.working_bytes // (WEIGHT_BYTES * self.query.shape[1] * n_keys)
        while len(rows):
            count = rows.searchsorted(rows[0] + min(max(step, 1), MASK_ROWS))
            yield rows[:count]
            rows = rows[count:]

    def weights(self, run: Indices, branch: int = 0) -> Tensor:
        """[heads, rows, keys] in float32, for one of `runs`."""
        edges = []
        if changes := self.reweighings.get(branch):
            length = changes[0].source.length
            axes = self._axes(branch, self.key_labels(length, branch), run)
            edges = reweighing.find_edges({0: changes}, {0: axes}, self.query.device)
        scores = self.scores(run, branch)[None]
        return reweighing.weights(scores, edges, may_see_nothing=self.may_see_nothing)[0]

    def all_weights(self) -> Tensor:
        """[branches, heads, rows, columns] in float32, laid out as by `attention.columns`."""
        return self._all_weights(self._segments(ALL))

    def by_position(self, values: Tensor) -> Tensor:
        """From [branches, rows, columns] to [branches, rows, positions]."""
        at, n_positions = self._all_key_places().host_at, self.rows.extent[1]
        index = upload(np.minimum(at, n_positions), values.device)[:, None].expand_as(values)
        placed = values.new_zeros(*values.shape[:2], n_positions + 1).scatter_add(2, index, values)
        return placed[..., :-1]

    def scores(self, run: Indices, branch: int = 0) -> Tensor:
        """[heads, rows, keys], before any rule. Hidden keys have -inf."""
        query = self.query[branch : branch + 1, :, run[0] : run[-1] + 1]
        query = query[:, :, self._within(run)]
        return attention.scores(query, self.segments_of(run, branch), self.scale)[0]

    def segments_of(self, run: Indices, branch: int = 0) -> list[Segment]:
        """One branch's keys, each with an explicit mask for these rows."""
        segments = self._segments(slice(int(run[0]), int(run[-1]) + 1))
        own = (s.of_branch(branch, len(self.query), self._within(run)) for s in segments)
        return [segment for segment in own if segment is not None]

    def key_labels(self, length: int, branch: int = 0) -> RowLabels:
        """What stands along the last axis of a branch's `weights`."""
        labels = [
            keys.places.labels(branch - readers.start, length)
            for keys, _ in self.keys
            if branch in (readers := range(len(self.query))[keys.branches])
        ]
        return RowLabels(
            np.concatenate([part.positions for part in labels]),
            np.concatenate([part.is_last for part in labels]),
            length,
        )

    def _fused(self) -> Tensor:
        layer, masks, n_rows = self.layer, self.masks, len(self.rows)
        causal = [masks.is_causal(layer, keys) for keys, _ in self.keys]
        dense = n_rows > MASK_ROWS and any(
            masks.varies_by_row(layer, keys) and not is_causal
            for (keys, _), is_causal in zip(self.keys, causal, strict=True)
        )
        if dense or self.query.requires_grad:
            chunks = (slice(first, first + MASK_ROWS) for first in range(0, n_rows, MASK_ROWS))
            return torch.cat([self._attend(rows, self._reachable(rows)) for rows in chunks], dim=1)
        segments = [
            Segment(ALL, stored, causal=True) if is_causal else self._segment(keys, stored, ALL)
            for (keys, stored), is_causal in zip(self.keys, causal, strict=True)
        ]
        return self._attend(ALL, segments)

    def _attend(self, rows: slice, segments: Sequence[Segment]) -> Tensor:
        query = self.query[:, :, rows]
        if query.requires_grad:
            return attention.attend_differentiably(query, segments, self.scale)
        return attention.attend(query, segments, self.scale, may_see_nothing=self.may_see_nothing)

    def _segment(self, keys: KeySet, stored: KeyValues, rows: slice) -> Segment:
        return Segment(keys.branches, stored, self.masks.mask(self.layer, keys, rows, self.owners))

    def _segments(self, rows: slice) -> list[Segment]:
        return [self._segment(keys, stored, rows) for keys, stored in self.keys]

    def _reachable(self, rows: slice) -> list[Segment]:
        """The segments without the keys of later rows, where no row can see those."""
        *shared, own = self._segments(rows)
        n_later = len(self.rows) - rows.stop
        if n_later > 0 and own.mask and self.keys[-1][0].ends_in_rows and self.masks.looks_back:
            earlier = KeyValues(*(tensor[:, :, :-n_later] for tensor in own.stored))
            own = Segment(ALL, earlier, Mask(own.mask.visible[..., :-n_later]))
        return [*shared, own]

    def _within(self, run: Indices) -> slice | Tensor:
        """Picks a run's rows out of those from its first to its last."""
        return ALL if run[-1] - run[0] < len(run) else upload(run - run[0], self.query.device)

    @property
    def _is_short(self) -> bool:
        n_keys = attention.columns(self._unmasked, len(self.query))[1]
        fits = WEIGHT_BYTES * self.query.shape[:3].numel() * n_keys <= self.working_bytes
        return fits and len(self.rows) <= SHORT_PASS and not self.query.requires_grad

    @property
    def _unmasked(self) -> list[Segment]:
        return [Segment(keys.branches, stored) for keys, stored in self.keys]

    def _all_weights(self, segments: Sequence[Segment]) -> Tensor:
        scores, edges = attention.scores(self.query, segments, self.scale), self._all_edges()
        return reweighing.weights(scores, edges, may_see_nothing=self.may_see_nothing)

    def _all_edges(self) -> list[Edges]:
        """Edges from the prompt's keys alone lie in the same columns at each step of a reply."""
        if not self.reweighings:
            return []
        changes = tuple((branch, tuple(own)) for branch, own in self.reweighings.items())
        rows = np.broadcast_to(self.rows.host_at, (len(self.query), len(self.rows)))
        lengths = [[own[0].source.length] for own in self.reweighings.values()]
        slots = np.minimum(rows[list(self.reweighings)], lengths)  # an answer's rows are alike
        key = changes, slots.tobytes(), self.rows.n_probes, self.query.device
        if (edges := self.known_edges.get(key)) is None:
            keys, axes = self._all_key_places(), {}
            for branch, own in self.reweighings.items():
                labels = keys.labels(branch, own[0].source.length)
                axes[branch] = self._axes(branch, labels, np.arange(len(self.rows)))
            edges = reweighing.find_edges(self.reweighings, axes, self.query.device)
            if not any(c.source.answer or c.source.last for _, own in changes for c in own):
                self.known_edges[key] = edges
        return edges

    def _all_key_places(self) -> Places:
        """On the host alone: what stands in each column of `all_weights`."""
        columns, n_columns = attention.columns(self._unmasked, len(self.query))
        at = np.full((len(self.query), n_columns), PADDING)
        for (keys, _), own in zip(self.keys, columns, strict=True):
            at[keys.branches, own] = keys.places.host_at
        return Places(torch.from_numpy(at), at, self.keys[-1][0].places.n_probes)

    def _axes(self, branch: int, keys: RowLabels, run: Indices) -> BranchAxes:
        rows = self.rows.labels(branch, keys.length)
        return BranchAxes(rows[run], keys, run - len(rows) + len(keys), self.is_cross)
