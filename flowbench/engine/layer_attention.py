"""One layer's attention in one pass: its output, and the weights of rows that need them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flowbench.engine import attention
from flowbench.engine.attention import ALL, Mask, Segment
from flowbench.engine.batch import Owners
from flowbench.engine.changes import Reweighing, RowLabels
from flowbench.engine.devices import upload
from flowbench.engine.kernels import KeyValues
from flowbench.engine.masks import KeySet, Masks
from flowbench.engine.rows import PADDING, Places
from flowbench.errors import UsageError

MASK_ROWS = 1024
"""A mask is built for so many rows at a time, so that none grows with the prompt's square."""
WEIGHT_BYTES = 32
"""For each head, row and key: a float32 score, and its copies on the way through the softmax."""
Indices = NDArray[np.intp]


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
    may_see_nothing: bool
    working_bytes: int

    def output(self) -> Tensor:
        """[branches, rows, heads, width]. Only rows that are reweighed leave the fused kernel."""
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
        scores = self.scores(run, branch)
        changes = self.reweighings.get(branch, ())
        for change in (change for change in changes if not change.after_softmax):
            scores = self._reweigh(scores, scores, change, run, branch)
        weights = attention.softmax(scores, may_see_nothing=self.may_see_nothing or bool(changes))
        for change in (change for change in changes if change.after_softmax):
            weights = self._reweigh(weights, scores, change, run, branch)
        return weights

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

    def _edges(
        self, change: Reweighing, run: Indices, branch: int
    ) -> Iterator[tuple[Indices, Indices]]:
        """Some of a run's target rows, and their source keys in the order of their positions.

        A row gets the keys from the prompt's final position on only as far as its own, since it
        must not matter how many more tokens are scored along with it.
        """
        length = change.source.length
        keys, labels = self.key_labels(length, branch), self.rows.labels(branch, length)
        rows = np.flatnonzero(np.isin(run, self.rows.members(branch, change.target)))
        if self.is_cross:
            yield rows, np.flatnonzero(np.isin(keys.positions, change.source.cross))
            return
        is_source = change.source.holds(keys.positions, keys.is_last) & (keys.positions != PADDING)
        columns = np.flatnonzero(is_source)[np.argsort(keys.positions[is_source], kind="stable")]
        fixed, late = np.split(columns, [(keys.positions[columns] < length - 1).sum()])
        at, is_last = labels.positions[run[rows], None], labels.is_last[run[rows], None]
        key_at = keys.positions[late]
        reached = np.where(keys.is_last[late], is_last & (key_at == at), key_at <= at - is_last)
        alike: dict[bytes, list[int]] = defaultdict(list)
        for index, flags in enumerate(reached):
            alike[flags.tobytes()].append(index)
        for indices in alike.values():
            yield rows[indices], np.concatenate([fixed, late[reached[indices[0]]]])

    def _reweigh(
        self, values: Tensor, scores: Tensor, change: Reweighing, run: Indices, branch: int
    ) -> Tensor:
        """`values` are the scores or the weights. What is hidden stays so, whatever the rule."""
        heads = np.arange(len(values)) if change.heads is None else np.array(change.heads)
        values = values.clone()
        for rows, columns in self._edges(change, run, branch):
            if not len(rows) or not len(columns):
                continue
            edges = tuple(upload(axis, values.device) for axis in np.ix_(heads, rows, columns))
            before, visible = values[edges], scores[edges] > -torch.inf
            after = change.rule(before.clone())
            if not isinstance(after, Tensor) or after.shape != before.shape:
                raise UsageError(
                    "A rule gets a torch tensor [heads, rows, source keys], and returns one of "
                    f"that shape. This one gave {type(after).__name__} "
                    f"{getattr(after, 'shape', '')}."
                )
            values[edges] = after.to(before).where(visible, before)
        return values
