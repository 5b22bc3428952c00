"""The clean pass: compute a prompt's rows once, and keep their keys."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from flowbench.engine.batch import Batch
from flowbench.engine.branch import Branch, Prefill, Queries
from flowbench.engine.cache import Span
from flowbench.engine.decoder import Decoder, guarded
from flowbench.engine.layer_attention import LayerAttention
from flowbench.engine.passes import Pass
from flowbench.engine.planning import plan, seating
from flowbench.engine.precision import require_finite
from flowbench.engine.rows import Rows, final_rows


def prefill(
    decoder: Decoder, branches: Sequence[Branch], *, keep_queries: bool = False
) -> list[Prefill]:
    """Compute the rows that each branch's prefill lacks."""
    results: dict[int, Prefill] = {}
    for planned in plan(decoder, [[branch] for branch in branches]):
        indices = [planned[seat] for seat in seating([branches[index] for index in planned])]
        batch = [branches[index] for index in indices]
        results.update(zip(indices, _prefill_batch(decoder, batch, keep_queries), strict=True))
    return [results[index] for index in range(len(branches))]


@torch.no_grad()
def settled(decoder: Decoder, replies: Sequence[tuple[Branch, Sequence[int]]]) -> list[Branch]:
    """Each branch with its edited rows and these tokens computed, for several beams to read."""
    longer = [
        replace(branch, feed=decoder.extended(branch.feed, tokens)) if tokens else branch
        for branch, tokens in replies
    ]
    unread = [branch for branch in longer if branch.start < len(branch)]
    read = dict(zip(unread, prefill(decoder, unread), strict=True))
    return [
        Branch(branch.feed, read[whole], branch.edit, is_settled=True) if whole in read else branch
        for (branch, _), whole in zip(replies, longer, strict=True)
    ]


@guarded
@torch.no_grad()
def _prefill_batch(
    decoder: Decoder, branches: Sequence[Branch], keep_queries: bool
) -> list[Prefill]:
    new_rows = [range(branch.start, len(branch)) for branch in branches]
    rows = Rows.of([branch.feed for branch in branches], new_rows)
    batch = Batch(decoder, branches, [branch.start for branch in branches], room=len(rows))
    queries: dict[int, Queries] = {}

    def attend(attention: LayerAttention) -> Tensor:
        queries[attention.layer] = Queries(attention.query, attention.scale)
        return attention.output()

    states = Pass(batch, rows, store=True).run(attend if keep_queries else LayerAttention.output)
    require_finite(states)
    finals = final_rows(states, rows)
    return [
        Prefill(
            branch.feed,
            (*branch.spans_before(new.start), Span(batch.cache.tail, slot, new.start, new.stop)),
            batch.cross.spans[slot] if batch.cross else None,
            {
                layer: Queries(query[slot : slot + 1, :, : len(new)], scale)
                for layer, (query, scale) in queries.items()
            },
            finals[slot],
        )
        for slot, (branch, new) in enumerate(zip(branches, new_rows, strict=True))
    ]
