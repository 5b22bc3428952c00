"""At every load: the engine must give the stock model's logits, on this device and dtype."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
import transformers
from torch import Tensor

from flowbench.engine.branch import Branch
from flowbench.engine.changes import Hiding
from flowbench.engine.decoder import Decoder, borrowed, guarded
from flowbench.engine.groups import Group
from flowbench.engine.layer_kinds import Unsupported
from flowbench.engine.precision import require_finite
from flowbench.engine.prefill import prefill
from flowbench.engine.stream import Stream

TEXT = "A small cat sits on the red mat, and it looks at the bird. It is a"
FLOAT32_TOLERANCE, ROUNDED_TOLERANCE = 1e-3, 0.2
"""Of the logits' norm. An error must also be under half of the cut's effect."""


@guarded
@torch.no_grad()
def check_against_stock(decoder: Decoder, ids: Sequence[int]) -> None:
    """Decode one step on a shared prefix, with and without a cut that hides most of that prefix."""
    *prompt, next_token = ids
    n_shared = len(prompt) - 3
    hidden = slice(1, n_shared)
    [whole], _ = decoder.front_end({"input_ids": torch.tensor([ids])})

    [prefix] = prefill(decoder, [Branch(whole.first_rows(n_shared), None)])
    feed = decoder.extended(prefix.feed, prompt[n_shared:])
    source = Group.of(len(feed), positions=range(len(feed))[hidden])
    target = Group.of(len(feed), positions=range(n_shared, len(feed)), answer=True, last=True)
    layers = tuple(layer for layer, kind in enumerate(decoder.kinds) if not kind.cross)
    edits = [(), [Hiding(source=source, target=target, layers=layers)]]
    stream = Stream(decoder, [Branch(feed, prefix, edit) for edit in edits], limit=1)
    stream.advance(torch.tensor([next_token] * 2))
    ours = require_finite(decoder.logits(stream.states))

    stock = _stock_logits(decoder, ids, whole.positions, hidden).to(ours)
    error = float(((ours - stock).norm(dim=-1) / stock.norm(dim=-1)).max())
    effect = float((stock[1] - stock[0]).norm() / stock[0].norm())
    is_quantised = getattr(decoder.model, "is_quantized", False)
    is_float32 = decoder.dtype == torch.float32 and not decoder.mixed_products and not is_quantised
    if not error < min(FLOAT32_TOLERANCE if is_float32 else ROUNDED_TOLERANCE, effect / 2):
        raise Unsupported(
            f"its logits differ from the stock model's by {error:.1%}, under a cut that changes "
            f"them by {effect:.1%}"
        )


@contextmanager
def errors_only() -> Iterator[None]:
    """Meanwhile, transformers logs no warning."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)


def _stock_logits(decoder: Decoder, ids: Sequence[int], positions: Tensor, hidden: slice) -> Tensor:
    """[2, vocabulary]: plain, and with the `hidden` tokens masked as if they were padding."""
    mask = torch.ones(2, len(ids), dtype=torch.long)
    mask[1, hidden] = 0
    inputs = {
        "input_ids": torch.tensor([ids] * 2),
        "attention_mask": mask,
        "position_ids": torch.stack([positions] * 2, dim=-2),
    }
    # The stock layers may warn that they lack fast kernels, which the engine does not use.
    with borrowed(decoder.stock.config, decoder.model, "sdpa"), errors_only():
        output = decoder.model(**decoder.to_device(inputs), use_cache=False, logits_to_keep=1)
    return require_finite(output.logits[:, -1])
