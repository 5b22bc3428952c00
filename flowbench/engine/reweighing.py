"""Puts scores and weights through the rules of `Reweigh`, for many branches in one call."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flowbench.engine import attention
from flowbench.engine.changes import Reweighing, RowLabels
from flowbench.engine.devices import upload
from flowbench.engine.rows import PADDING
from flowbench.errors import UsageError

Indices = NDArray[np.intp]


class BranchAxes(NamedTuple):
    """What stands along the last two axes of one branch's scores."""

    rows: RowLabels
    keys: RowLabels
    own_keys: Indices
    """[rows]: a probe row's key. It is no other row's."""
    is_cross: bool


class Edges(NamedTuple):
    """What one call of a rule gets."""

    change: Reweighing
    branches: Tensor
    """[n, 1]"""
    rows: Tensor
    """[n, 1]"""
    keys: Tensor
    """[n, source keys]"""
    labels: tuple[Tensor, ...]
    """[n, source keys], if the change has any."""


def find_edges(
    changes: Mapping[int, Sequence[Reweighing]],
    axes: Mapping[int, BranchAxes],
    device: torch.device,
) -> list[Edges]:
    """In the order of each branch's changes. Rows with one rule and as many keys go together."""
    alike: dict[tuple[int, Hashable], list[tuple[int, Reweighing, Indices, Indices]]]
    alike = defaultdict(list)
    for branch, own in changes.items():
        for step, change in enumerate(own):
            for rows, keys in _rows_and_keys(change, axes[branch]):
                if len(rows) and len(keys):
                    alike[step, (change.call, len(keys))].append((branch, change, rows, keys))
    edges = []
    for _, members in sorted(alike.items(), key=lambda item: item[0][0]):
        branches, own, by_branch, keys_by_branch = zip(*members, strict=True)
        counts = list(map(len, by_branch))
        places = np.stack([np.repeat(branches, counts), np.concatenate(by_branch)])[..., None]
        columns = np.repeat(keys_by_branch, counts, axis=0)
        given = [c.labels_of(columns.shape[1]) for c in own if c.labels is not None]
        labels = (upload(np.repeat(given, counts, axis=0), device),) if given else ()
        in_batch, in_rows = upload(places, device)
        edges.append(Edges(own[0], in_batch, in_rows, upload(columns, device), labels))
    return edges


def weights(scores: Tensor, edges: Sequence[Edges], *, may_see_nothing: bool) -> Tensor:
    """From scores [branches, heads, rows, keys], in which hidden keys have -inf."""
    for each in (each for each in edges if not each.change.after_softmax):
        scores, may_see_nothing = _apply(each, scores, scores), True
    values = attention.softmax(scores, may_see_nothing=may_see_nothing)
    for each in (each for each in edges if each.change.after_softmax):
        values = _apply(each, values, scores)
    return values


def _rows_and_keys(change: Reweighing, axes: BranchAxes) -> Iterator[tuple[Indices, Indices]]:
    """Some of the target's rows, and their source keys in the order of their positions.

    A row gets the keys from the prompt's final position on only as far as its own, since it
    must not matter how many more tokens are scored along with it.
    """
    (at, is_last), keys = (axes.rows.positions, axes.rows.is_last), axes.keys
    rows = np.flatnonzero(change.target.holds(at, is_last) & (at != PADDING))
    if axes.is_cross:
        yield rows, np.flatnonzero(np.isin(keys.positions, change.source.cross))
        return
    is_source = change.source.holds(keys.positions, keys.is_last) & (keys.positions != PADDING)
    columns = np.flatnonzero(is_source)[np.argsort(keys.positions[is_source], kind="stable")]
    fixed, late = np.split(columns, [(keys.positions[columns] < change.source.length - 1).sum()])
    earlier = keys.positions[late] <= (at - is_last)[rows, None]
    itself = is_last[rows, None] & (late == axes.own_keys[rows, None])
    reached = np.where(keys.is_last[late], itself, earlier)
    alike: dict[bytes, list[int]] = defaultdict(list)
    for index, flags in enumerate(reached):
        alike[flags.tobytes()].append(index)
    for indices in alike.values():
        yield rows[indices], np.concatenate([fixed, late[reached[indices[0]]]])


def _apply(edges: Edges, values: Tensor, scores: Tensor) -> Tensor:
    """`values` are the scores or the weights. What is hidden stays so, whatever the rule."""
    change, device = edges.change, values.device
    heads = torch.arange(values.shape[1], device=device)
    heads = heads if change.heads is None else upload(change.heads, device)
    index = edges.branches, heads[:, None, None], edges.rows, edges.keys
    before, visible = values[index], scores[index] > -torch.inf
    after = change.rule(before.clone(), *edges.labels)
    if not isinstance(after, Tensor) or after.shape != before.shape:
        raise UsageError(
            "A rule gets a torch tensor [heads, rows, source keys], and returns one of "
            f"that shape. This one gave {type(after).__name__} {getattr(after, 'shape', '')}."
        )
    return values.index_put(index, after.to(before).where(visible, before))
