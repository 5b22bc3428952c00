"""Mixed precision, and what happens when a number overflows.

`mixed` keeps the matrices in float16, and rounds their inputs to it. All else is in float32: the
products' sums, the residual stream, norms, keys and scores.
"""

from typing import Any

import torch
from torch import Tensor, nn

from flowbench.errors import SampleError

LARGEST_INPUT = 2.0**15
"""Half of what float16 holds."""


class Overflow(SampleError):
    def __init__(self, *_: object) -> None:
        super().__init__(
            "The model's numbers overflowed or are not numbers. In float16, use --dtype mixed or "
            "float32; in those, the weights or the edit's values are at fault."
        )


def require_finite(tensor: Tensor) -> Tensor:
    """Raise if any value is infinite or NaN. This waits for the device."""
    if not tensor.isfinite().all():
        raise Overflow
    return tensor


class MixedLinear(nn.Module):
    """Takes the place of a `Linear` with float16 weights. Its input and output are float32."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.in_features, self.out_features = linear.in_features, linear.out_features
        self.weight, self.bias = linear.weight, linear.bias
        self.rescales = False
        """Whether a row too large for float16 is scaled into its range, which costs four kernels.

        Other rows give the same result either way.
        """

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows.to(self.weight.device)
        if self.rescales:
            scale = (rows.detach().abs().amax(dim=-1, keepdim=True) / LARGEST_INPUT).clamp(min=1)
            output = _product(rows / scale, self.weight) * scale
        else:
            output = _product(rows, self.weight)
        return output if self.bias is None else output + self.bias


def to_mixed(model: Any) -> Any:
    """Convert a model that was loaded in float16, in place."""
    tables = [part for part in model.get_decoder().modules() if isinstance(part, nn.Embedding)]
    narrow = [part for part in model.modules() if has_own_product(part)]
    kept = {t for part in tables + narrow for t in (*part.parameters(), *part.buffers())}
    kept -= {buffer for table in tables for buffer in table.buffers()}
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Linear and not has_own_product(child):
                setattr(parent, name, MixedLinear(child))
                kept.add(child.weight)
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.is_floating_point() and tensor not in kept:
            tensor.data = tensor.data.float()
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if fused := _fused_norm(child):
                setattr(parent, name, fused)
    for part in narrow:
        part.register_forward_pre_hook(_narrow_input)
    for part in tables + narrow:
        part.register_forward_hook(_widen_output)
    return model


def has_own_product(part: nn.Module) -> bool:
    """Experts and quantised matrices. In `mixed`, all of their work stays in float16."""
    weights = [*part.parameters(recurse=False), *part.buffers(recurse=False)]
    if type(part).__name__.endswith("Experts"):
        return any(weight.ndim == 3 for weight in weights)
    is_packed = any(w.itemsize < 2 or not w.is_floating_point() for w in weights if w.ndim > 1)
    return is_packed and hasattr(part, "in_features")


def _narrow_input(module: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """To float16, unless a check has widened the module's matrices."""
    matrices = (w for w in module.parameters() if w.ndim > 1 and w.itemsize > 1)
    dtype = next((w.dtype for w in matrices if w.is_floating_point()), torch.float16)
    return args[0].to(dtype), *args[1:]


def _fused_norm(stock: Any) -> nn.RMSNorm | None:
    """Torch's own RMS norm, one kernel in place of six, if it does what this module does."""
    if not type(stock).__name__.endswith("RMSNorm") or not hasattr(stock, "variance_epsilon"):
        return None
    if "forward" in vars(stock):  # accelerate moves its input
        return None
    if getattr(getattr(stock, "weight", None), "ndim", None) != 1:
        return None
    fused = nn.RMSNorm(stock.weight.shape, stock.variance_epsilon).train(stock.training)
    fused.weight = stock.weight
    row = torch.linspace(-1, 2, len(stock.weight), device=stock.weight.device)
    return fused if torch.allclose(fused(row), stock(row), rtol=1e-5, atol=0) else None


def _widen_output(module: nn.Module, args: Any, output: Tensor) -> Tensor:
    return output.float()


def _product(rows: Tensor, weight: Tensor) -> Tensor:
    if rows.requires_grad:
        product: Tensor = _DifferentiableProduct.apply(rows, weight)
        return product
    rounded = rows.to(weight.dtype)
    if rows.device.type == "cpu" or weight.dtype == torch.float32:
        # The same numbers as on a GPU. A CPU's float16 kernels round their sums, and are slow.
        return nn.functional.linear(rounded.float(), weight.float())
    flat = torch.mm(rounded.reshape(-1, rows.shape[-1]), weight.T, out_dtype=torch.float32)
    return flat.view(*rows.shape[:-1], -1)


class _DifferentiableProduct(torch.autograd.Function):
    """Gradients are too small for float16, so the way back is in float32."""

    @staticmethod
    def forward(state: Any, rows: Tensor, weight: Tensor) -> Tensor:
        state.save_for_backward(weight)
        return _product(rows.detach(), weight)

    @staticmethod
    def backward(state: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient @ state.saved_tensors[0].float(), None
