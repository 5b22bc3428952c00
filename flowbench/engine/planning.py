"""Which branches go through the layers together."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

from flowbench.engine.context import Branch
from flowbench.engine.decoder import Decoder

WORTH_SHARING = 4
"""Branches on one picture that make a batch of their own. Fewer join other pictures' branches."""


def plan(decoder: Decoder, branches: Sequence[Branch], growth: int = 0) -> Iterator[list[int]]:
    """Indices of batches that fit the memory budget while each branch gains `growth` rows."""
    sharing = Counter(_root(branch) for branch in branches)
    pools: dict[Hashable, list[int]] = defaultdict(list)
    for index, branch in enumerate(branches):
        feed, root = branch.feed, _root(branch)
        shape = feed.cross is None, feed.blocks is None, tuple(feed.additions), branch.two_streams
        new = branch.start == len(branch) and not branch.edit
        pools[root if sharing[root] >= WORTH_SHARING else None, shape, new].append(index)
    for pool in pools.values():
        shared = len({_root(branches[index]) for index in pool}) == 1
        pool.sort(key=lambda index: branches[index].start - len(branches[index]))
        batch: list[int] = []
        widest = longest = 0
        for index in pool:
            branch = branches[index]
            rows = len(branch) - branch.start + 1
            held = len(branch) + growth - (_shared_rows(branch) if shared else 0)
            cost = max(longest, held) * decoder.cache_bytes + widest * decoder.row_bytes
            mostly_padding = widest > 2 * rows + 64
            if batch and (mostly_padding or len(batch) >= decoder.fitting(widest, cost)):
                yield batch
                batch, widest, longest = [], 0, 0
            batch.append(index)
            widest, longest = max(widest, rows), max(longest, held)
        yield batch


def _root(branch: Branch) -> Hashable:
    context = branch.context
    return context if context is None or context.parent is None else context.parent


def _shared_rows(branch: Branch) -> int:
    context = branch.context
    if context is None or context.parent is None:
        return branch.start
    return min(context.start, branch.start)
