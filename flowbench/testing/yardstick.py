"""Stock transformers' own rounding error in a dtype: its result there, against a wider one's."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

from flowbench.engine.precision import MixedLinear, has_own_product
from flowbench.testing.literal import Literal


def _fused_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor, **settings: Any
) -> tuple[Tensor, Tensor]:
    """Stock SDPA's output and, since it gives no weights, those of its float32 scores."""
    output, _ = AttentionInterface()["sdpa"](module, query, key, value, attention_mask, **settings)
    keys = key.float().repeat_interleave(query.shape[1] // key.shape[1], dim=1)
    scale = settings.get("scaling") or query.shape[-1] ** -0.5
    return output, (query.float() @ keys.mT * scale + attention_mask).softmax(dim=-1)


AttentionInterface.register("flowbench_yardstick", _fused_attention)
AttentionMaskInterface.register("flowbench_yardstick", AttentionMaskInterface()["eager"])


@contextmanager
def plain_experts(module: Any) -> Iterator[None]:
    """Meanwhile experts run in a loop, since the grouped kernel takes no float64."""
    config = module.config.get_text_config()
    owners, config._experts_implementation = config._experts_implementation, "eager"
    try:
        yield
    finally:
        config._experts_implementation = owners


class FusedLiteral(Literal):
    """Through SDPA, as people run the stock model. Eager attention rounds its scores to 16 bits."""

    attention_implementation = "flowbench_yardstick"


class WideLiteral(Literal):
    """The same weights in float32 or, for a float32 model, in float64.

    A matrix is widened only while it is in use, so this needs little more memory than the model.
    """

    @property
    def pixel_dtype(self) -> torch.dtype:
        return torch.float64 if self.model.dtype == "float32" else torch.float32

    @contextmanager
    def _running(self, attention: str | None = None) -> Iterator[None]:
        module = self.module
        language = set(module.get_decoder().modules())
        owners = [
            part
            for part in module.modules()
            if type(part) in (nn.Linear, MixedLinear)
            or (isinstance(part, nn.Embedding) and part in language)
            or has_own_product(part)
        ]
        tensors = [t for t in (*module.parameters(), *module.buffers()) if t.is_floating_point()]
        narrow = {tensor: tensor.data for tensor in tensors}

        def matrices_of(owner: Any) -> list[Tensor]:
            return [w for w in owner.parameters(recurse=False) if w.ndim > 1 and w in narrow]

        def widen(owner: Any, *_: Any) -> None:
            for weight in matrices_of(owner):
                weight.data = weight.data.to(self.pixel_dtype)

        def restore(owner: Any, *_: Any) -> None:
            for weight in matrices_of(owner):
                weight.data = narrow[weight]

        matrices = {weight for owner in owners for weight in matrices_of(owner)}
        with super()._running(attention), ExitStack() as hooks:
            try:
                for tensor in narrow.keys() - matrices:
                    tensor.data = tensor.data.to(self.pixel_dtype)
                hooks.enter_context(plain_experts(module))
                for owner in owners:
                    hooks.enter_context(owner.register_forward_pre_hook(widen, prepend=True))
                    hooks.enter_context(owner.register_forward_hook(restore))
                yield
            finally:
                for tensor, data in narrow.items():
                    tensor.data = data
