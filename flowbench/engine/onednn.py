"""Faster float32 matrix products on x86 CPUs, with the model's code and weights as they are."""

import platform
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, handle_torch_function

PACKED_BYTES = 2**31
"""How much of the weights is kept a second time, in the layout that oneDNN reads fastest."""


class OneDnnLinear(TorchFunctionMode):
    """Sends `linear` to oneDNN. Torch's default, MKL, leaves AVX-512 unused on AMD processors."""

    def __init__(self) -> None:
        super().__init__()
        self._packed: dict[Tensor, Tensor] = {}
        self._room = PACKED_BYTES

    def forget(self) -> None:
        """Drop the packed copies, as the weights have changed."""
        self._packed.clear()
        self._room = PACKED_BYTES

    @staticmethod
    def suits(module: torch.nn.Module) -> bool:
        plain = (p.device.type == "cpu" and p.dtype == torch.float32 for p in module.parameters())
        x86 = platform.machine().lower() in ("x86_64", "amd64")
        return x86 and torch.backends.mkldnn.is_available() and all(plain)  # type: ignore[no-untyped-call]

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
        if func is torch.nn.functional.linear and not kwargs and not torch.is_grad_enabled():
            return self._linear(*args)
        return func(*args, **kwargs or {})

    def _linear(self, rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
        # An expert's matrix is a new slice of a parameter at each call.
        is_lasting = isinstance(weight, torch.nn.Parameter)
        if is_lasting and weight not in self._packed and weight.nbytes <= self._room:
            self._room -= weight.nbytes
            self._packed[weight] = torch.ops.mkldnn._reorder_linear_weight(weight, 256)
        weight = self._packed.get(weight, weight)
        return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
