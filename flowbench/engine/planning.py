"""Which branches go through the layers together, and in which order."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from flowbench.engine.branch import Branch
from flowbench.engine.cache import SHORT, Slab
from flowbench.engine.decoder import Decoder
from flowbench.engine.layer_attention import MASK_ROWS, WEIGHT_BYTES

MASK_BYTES = 12
"""For each row and key: the flags of a mask, and its bias."""
STATE_COPIES = 4
"""Of a linear-attention layer's state, that a branch holds while it goes through that layer."""


class Growth(NamedTuple):
    """What decoding adds to each branch, at most."""

    tokens: int
    replied: int = 0
    """The tokens that it starts with, which are computed again."""
    n_beams: int = 1
    n_ahead: int = 0


def plan(
    decoder: Decoder, groups: Sequence[Sequence[Branch]], growth: Growth | None = None
) -> Iterator[list[int]]:
    """Batches that fit the memory budget, as indices of groups. A group's branches stay together.

    Without `growth` the batch is a prefill, whose keys outlive it and are counted by their holder.
    """
    pools: dict[Hashable, list[int]] = defaultdict(list)
    for index, group in enumerate(groups):
        pools[tuple(map(_kind, group))].append(index)
    new_rows = [max(len(branch) - branch.start + 1 for branch in group) for group in groups]
    for pool in pools.values():
        pool.sort(key=lambda index: -new_rows[index])
        batch: list[int] = []
        cost = 0
        for index in pool:
            widest = new_rows[batch[0] if batch else index]
            own_cost = sum(_bytes(decoder, branch, widest, growth) for branch in groups[index])
            mostly_padding = widest > 2 * new_rows[index] + 64
            full = len(batch) >= decoder.branches_at_once(widest, max(cost, own_cost))
            if batch and (mostly_padding or full):
                yield batch
                batch, cost = [], 0
                own_cost = sum(_bytes(decoder, b, new_rows[index], growth) for b in groups[index])
            batch.append(index)
            cost = max(cost, own_cost)
        yield batch


def working_bytes(decoder: Decoder, branch: Branch, n_rows: int, n_keys: int) -> int:
    """What one branch's rows need in a layer, their masks included."""
    heads = decoder.heads if any(change.heads is not None for change in branch.edit) else 1
    cross = branch.feed.cross
    n_keys = max(n_keys, len(cross.states)) if cross else n_keys
    masks = min(n_rows, MASK_ROWS) * n_keys * heads * MASK_BYTES if branch.edit or cross else 0
    states = STATE_COPIES * decoder.state_bytes // max(len(decoder.mixers), 1)
    return n_rows * decoder.row_bytes + masks + states


def most_seats(decoder: Decoder, streams: Sequence[Sequence[Branch]], growth: Growth) -> int:
    """How far decoding may fill a batch with repeats, each of which costs as much as a branch."""
    widest = max(len(branch) - branch.start + 1 for stream in streams for branch in stream)
    cost = sum(max(_bytes(decoder, b, widest, growth) for b in stream) for stream in streams)
    free, fitting = decoder.free_rows // (1 + growth.n_ahead), decoder.budget.working // cost
    return min(free, growth.n_beams * min(3 * len(streams[0]), fitting))


def seating(branches: Sequence[Branch], most_seats: int = 0) -> list[int]:
    """An order of the branches in which few calls of the kernel read all their prefixes.

    One call serves consecutive slots of a slab, if each has equally many readers. So branches are
    repeated to even out those numbers, if that takes no more than `most_seats` in all.
    """
    readers: dict[Slab | None, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, branch in enumerate(branches):
        slab, slot = (None, 0) if branch.prefill is None else branch.prefill.spans[0][:2]
        readers[slab][slot].append(index)
    plain, evened = [], []
    for by_slot in readers.values():
        most = max(map(len, by_slot.values()))
        for _, indices in sorted(by_slot.items()):
            plain += indices
            evened += indices + indices[-1:] * (most - len(indices))
    return evened if len(evened) <= most_seats else plain


def _kind(branch: Branch) -> Hashable:
    """Branches of one kind can share a batch."""
    feed, is_read = branch.feed, branch.start == len(branch) and not branch.edit
    shape = feed.cross is None, feed.blocks is None, feed.ranks is None, tuple(feed.additions)
    return shape, branch.prefill is None, branch.two_streams, is_read


def _bytes(decoder: Decoder, branch: Branch, n_rows: int, growth: Growth | None) -> int:
    if growth is None:
        return working_bytes(decoder, branch, n_rows, len(branch))
    n_rows += growth.replied + growth.n_ahead
    working = working_bytes(decoder, branch, n_rows, len(branch) + growth.replied)
    n_keys = len(branch) + growth.replied + growth.tokens
    weights = growth.n_ahead * decoder.heads * n_keys * WEIGHT_BYTES
    absorbed = sum(s.n_rows for s in branch.spans_before(branch.start)[1:] if s.n_rows <= SHORT)
    keys = (absorbed + n_rows + growth.tokens) * decoder.key_bytes
    keys += decoder.state_bytes * (1 + len(branch.edit))
    return growth.n_beams * (working + weights + keys)
