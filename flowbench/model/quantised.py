"""Loading in 4 or 8 bits, through bitsandbytes."""

import re
from typing import Any

import torch
import transformers
from torch import Tensor, nn


def settings_for(bits: str, config: Any, dtype: torch.dtype) -> Any:
    """For the language layers alone. The vision tower and the output head stay as they are."""
    with torch.device("meta"):
        outline = transformers.AutoModelForImageTextToText.from_config(config)
    quantised = set(outline.get_decoder().layers.modules())
    others = [
        re.escape(name)
        for name, part in outline.named_modules()
        if isinstance(part, nn.Linear) and part not in quantised
    ]
    return transformers.BitsAndBytesConfig(
        **{f"load_in_{bits}": True},
        bnb_4bit_quant_type="nf4",
        bnb_4bit_compute_dtype=dtype,
        llm_int8_skip_modules=others,
    )


class Int8Linear(nn.Linear):
    """bitsandbytes' weights of 8 bits, under a plain product.

    Its own product also rounds the input, in a way that depends on the other rows of the batch.
    """

    scales: Tensor

    def __init__(self, stock: Any) -> None:
        super().__init__(stock.in_features, stock.out_features, bias=False, device="meta")
        self.weight, self.bias = nn.Parameter(stock.weight.data, requires_grad=False), stock.bias
        self.register_buffer("scales", stock.weight.SCB.to(self.weight.device) / 127)

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight * self.scales.to(input.dtype)[:, None]
        bias = None if self.bias is None else self.bias.to(input.dtype)
        return nn.functional.linear(input, weight, bias)


def with_plain_products(module: Any) -> None:
    for parent in list(module.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear) and type(child).__name__ == "Linear8bitLt":
                setattr(parent, name, Int8Linear(child))
