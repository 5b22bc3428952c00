"""Faster float32 kernels on x86 CPUs, with the model's code and weights as they are."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode, handle_torch_function

from flowbench.engine import onednn_attention
from flowbench.engine.onednn_attention import LOG2_E, product

PACKED_BYTES = 2**31
"""How much of the weights is kept a second time, in the layout that oneDNN reads fastest."""
SMALLEST_PACKED = 2**17
"""A weight of fewer bytes is read as fast as it is."""
PACKING_COST, ROWS_A_USE = 256, 50
"""Packing takes about as long as it saves in so many uses, so a short job is spared it. A product
counts as one use, and one more for each so many rows."""


class OneDnnLinear(TorchFunctionMode):
    """Sends `linear` to oneDNN. Torch's default, MKL, leaves AVX-512 unused on AMD processors.

    A vision tower's attention and activation take faster routes too.
    """

    def __init__(self) -> None:
        super().__init__()
        self.forget()

    def forget(self) -> None:
        """Drop the packed copies, as the weights have changed."""
        self._packed: dict[Tensor, Tensor] = {}
        self._uses: dict[Tensor, int] = {}
        """Of the weights that have room for a packed copy."""
        self._room = PACKED_BYTES

    @staticmethod
    def suits(module: torch.nn.Module) -> bool:
        plain = (p.device.type == "cpu" and p.dtype == torch.float32 for p in module.parameters())
        return onednn_attention.IS_AVAILABLE and all(plain)

    @staticmethod
    def unwatched(function: Callable[..., Tensor], *args: Any) -> Tensor:
        """Call a function with no `linear` in it outside this mode, which slows each operation."""
        output: Tensor = handle_torch_function(function, (), *args)
        return output

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is functional.linear and not kwargs and not torch.is_grad_enabled():
            return self._linear(*args)
        if func is functional.scaled_dot_product_attention and not torch.is_grad_enabled():
            return _attention(*args, **kwargs or {})
        if func is functional.gelu and kwargs == {"approximate": "tanh"}:
            return func(*args, **kwargs) if torch.is_grad_enabled() else _tanh_gelu(*args)
        return func(*args, **kwargs or {})

    def _linear(self, rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """One row alone never reads the packed copy, which would sum it in another order."""
        if (n_rows := rows.shape[:-1].numel()) > 1:
            weight = self._used(weight, n_rows)
        return product(rows, weight, bias)

    def _used(self, weight: Tensor, n_rows: int) -> Tensor:
        """Count a use of the weight. Gives its packed copy, if the time for that has come."""
        if weight not in self._uses:
            # An expert's matrix is a new slice of a parameter at each call.
            is_lasting = isinstance(weight, torch.nn.Parameter)
            if not (is_lasting and SMALLEST_PACKED <= weight.nbytes <= self._room):
                return weight
            self._room -= weight.nbytes
        self._uses[weight] = self._uses.get(weight, 0) + 1 + n_rows // ROWS_A_USE
        if self._uses[weight] >= PACKING_COST and weight not in self._packed:
            self._packed[weight] = torch.ops.mkldnn._reorder_linear_weight(weight, 256)
        return self._packed.get(weight, weight)


def _attention(query: Tensor, key: Tensor, value: Tensor, *args: Any, **options: Any) -> Tensor:
    """Through oneDNN if it is plain: no mask, order or dropout, and a key head for each head."""
    settings = (setting for name, setting in options.items() if name != "scale")
    is_plain = not args and not any(isinstance(s, Tensor) or s for s in settings)
    fits = query.ndim == 4 and query.shape[:2] == key.shape[:2]
    if not (is_plain and fits and onednn_attention.is_faster(query, key)):
        return functional.scaled_dot_product_attention(query, key, value, *args, **options)
    scale = query.shape[3] ** -0.5 if options.get("scale") is None else options["scale"]
    return onednn_attention.attention(query, key, value, None, scale)[0]


def _tanh_gelu(values: Tensor) -> Tensor:
    """x (1 + tanh u) / 2 is x / (1 + exp(-2u)). Torch's tanh takes twice as long."""
    factor = -2 * math.sqrt(2 / math.pi) * LOG2_E
    bits = torch.addcmul(values.new_tensor(factor), values, values, value=0.044715 * factor)
    return torch.div(values, bits.mul_(values).exp2_().add_(1), out=bits)
