"""The clean pass: compute a prompt's rows once, and keep their keys."""

from collections.abc import Sequence

import torch

from flowbench.engine.attention import Keys
from flowbench.engine.batch import Batch
from flowbench.engine.context import Branch, Context
from flowbench.engine.decoder import Decoder
from flowbench.engine.passes import Pass
from flowbench.engine.planning import plan
from flowbench.engine.rows import Rows


@torch.no_grad()
def clean_pass(
    decoder: Decoder, branches: Sequence[Branch], *, keep_queries: bool = False
) -> list[Context]:
    """Compute the rows that each branch's context lacks."""
    contexts: dict[int, Context] = {}
    for indices in plan(decoder, branches):
        chosen = [branches[index] for index in indices]
        batch = Batch(decoder, chosen, [branch.start for branch in chosen])
        rows = Rows.of(batch.feeds, [range(branch.start, len(branch)) for branch in chosen])
        one = Pass(batch, rows, keep_queries=keep_queries)
        finals = one.run()[:, -1].clone()
        for b, (index, branch) in enumerate(zip(indices, chosen, strict=True)):
            own = slice(b, b + 1), slice(None), slice(branch.start - len(branch), None)
            contexts[index] = Context(
                branch.feed,
                branch.context,
                branch.start,
                cache={layer: Keys(k[own], v[own]) for layer, (k, v) in one.keys.items()},
                cross=batch.cross if branch.context is None else branch.context.cross,
                queries={layer: query[own] for layer, query in (one.queries or {}).items()},
                final=finals[b],
            )
    return [contexts[index] for index in range(len(branches))]
