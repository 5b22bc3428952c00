"""CPU tensors that claim to be on GPUs. They refuse to mix, and note each wait, as real ones do.

The two operators that only CUDA has are computed plainly here, and refuse what CUDA's refuse.
"""

from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import torch
from accelerate.hooks import AlignDevicesHook, add_hook_to_module
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from pretend_graphs import PretendGraph, RecordingStream, tensors

CPU = torch.device("cpu")
EFFICIENT_ATTENTION = torch.ops.aten._scaled_dot_product_efficient_attention
READS = {"item", "tolist", "nonzero", "__bool__", "__int__", "__float__", "__index__"}


def place(tensor):
    return getattr(tensor, "pretend", CPU)


def mark(result, device):
    device = torch.device(device)
    for tensor in tensors(result, getattr(result, "n_fields", None) and tuple(result)):
        tensor.pretend = CPU if device == CPU else torch.device("cuda", device.index or 0)
    return result


def efficient_attention(query, keys, values, bias, with_log_sum, is_causal=False, scale=None):
    """After `check_supported` and the layouts in torch's mem_eff_attention/kernel_forward.h."""
    step = 16 // query.element_size()
    assert with_log_sum and query.shape[:2] == keys.shape[:2] == values.shape[:2]
    assert query.shape[0] < 2**16 and query.shape[3] % step == 0
    for tensor in (query, keys, values, *[bias] * (bias is not None)):
        assert tensor.dtype == query.dtype and tensor.storage_offset() % step == 0
        assert tensor.stride(3) == 1 and tensor.shape[2] and tensor.shape[3]
        assert all(tensor.stride(n) % step == 0 for n in range(3) if tensor.shape[n] > 1)
    scores = query.float() @ keys.float().mT * scale
    if bias is not None:
        assert bias.shape == scores.shape and (bias != -torch.inf).any(-1).all()
        scores = scores + bias
    if is_causal:
        scores = scores.masked_fill(torch.ones(scores.shape[2:]).triu(1) > 0, -torch.inf)
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    output = weights.to(values.dtype).float() @ values.float() / weights.sum(-1, keepdim=True)
    padding = 0, -query.shape[2] % 32
    log_sum = torch.nn.functional.pad(scores.logsumexp(-1), padding, value=torch.inf)
    output = output.to(query.dtype).transpose(1, 2).contiguous().transpose(1, 2)
    return output, log_sum, torch.zeros(()), torch.zeros(())


def wide_product(rows, matrix, out_dtype):
    assert rows.dtype == matrix.dtype == torch.float16 and not rows.requires_grad
    return (rows.float() @ matrix.float()).to(out_dtype)


class PretendGpus(TorchFunctionMode):
    """`waits` lists the calls at which the host would have waited for a GPU."""

    def __init__(self):
        super().__init__()
        self.waits, self.on_kernel = [], lambda *tensors: None
        self._cuda = patch.multiple(
            torch.cuda,
            synchronize=lambda device: self.waits.append("synchronize"),
            get_device_properties=lambda device: SimpleNamespace(total_memory=2**33),
            mem_get_info=lambda device: (2**32, 2**33),
            CUDAGraph=PretendGraph,
            Stream=lambda device: None,
            stream=lambda stream: RecordingStream(),
        )

    def __enter__(self):
        self._cuda.start()
        return super().__enter__()

    def __exit__(self, *error):
        self._cuda.stop()
        return super().__exit__(*error)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        before = len(self.waits)
        result = self._run(func, args, kwargs)
        assert not (PretendGraph.recording and self.waits[before:]), "a wait cannot be recorded"
        return result

    def _run(self, func, args, kwargs):
        kwargs, name = dict(kwargs or {}), func.__name__
        if func == Tensor.device.__get__:
            return place(args[0])
        if name in ("numpy", "__array__") and place(args[0]) != CPU:
            raise TypeError("NumPy cannot read a tensor on a GPU")
        if name in ("to", "type_as", "cpu"):
            targets = [*args[1:], *kwargs.values(), *[CPU] * (name == "cpu")]
            return self._move(args[0], targets, kwargs.get("non_blocking"))
        if func is torch.autograd.grad:
            return tuple(map(mark, func(*args, **kwargs), map(place, tensors(args[1]))))
        if kwargs.get("device") is not None:
            if name in ("tensor", "as_tensor") and torch.device(kwargs["device"]) != CPU:
                self.waits.append(name)
            return mark(func(*args, **kwargs | {"device": CPU}).clone(), kwargs["device"])
        device = self._common_device(name, args, kwargs)
        if device != CPU and name in READS:
            self.waits.append(name)
        if func is EFFICIENT_ATTENTION or (func is torch.mm and "out_dtype" in kwargs):
            return mark(self._only_on_cuda(func, device, args, kwargs), device)
        return mark(func(*args, **kwargs), device)

    def _common_device(self, name, args, kwargs):
        places = {place(t) for t in tensors(args, kwargs) if t.ndim or place(t) != CPU}
        if name in ("__getitem__", "__setitem__"):  # indices may be on the CPU, at a price
            indices = args[1] if isinstance(args[1], tuple) else [args[1]]
            if place(args[0]) != CPU and any(map(_is_slow_index, indices)):
                self.waits.append(name)
            places = {place(t) for t in tensors(args[1])} - {CPU}
            places |= {place(args[0]), *(place(t) for t in tensors(args[2:]) if t.ndim)}
        if len(places) > 1:
            raise RuntimeError(f"{name} got tensors on {places}")
        return places.pop() if places else CPU

    def _only_on_cuda(self, func, device, args, kwargs):
        assert device != CPU
        self.on_kernel(func, *tensors(args))
        compute = efficient_attention if func is EFFICIENT_ATTENTION else wide_product
        compute, graph = partial(compute, *args, **kwargs), PretendGraph.recording
        with _disable_current_modes():
            result = compute()
            if graph:
                graph.note(compute, result)
        return result

    def _move(self, tensor, targets, non_blocking):
        device, dtype = place(tensor), tensor.dtype
        for target in targets:
            if isinstance(target, Tensor):
                device, dtype = place(target), target.dtype
            elif isinstance(target, torch.dtype):
                dtype = target
            elif isinstance(target, str | torch.device):
                device = place(mark(torch.empty(0), target))
        assert not (PretendGraph.recording and device != place(tensor)), "nor can an upload"
        if (device == CPU) != (place(tensor) == CPU) and not (non_blocking and device != CPU):
            self.waits.append("copy")
        return mark(tensor.to(dtype, copy=device != place(tensor)), device)


def _is_slow_index(index):
    """One that has to be copied to the GPU, or whose number of hits has to be read from it."""
    if isinstance(index, Tensor):
        return place(index) == CPU or index.dtype == torch.bool
    return not (index is None or index is ... or isinstance(index, int | slice))


def on_one_gpu(module):
    mark([*module.parameters(), *module.buffers()], "cuda:0")
    return module


class _Align(AlignDevicesHook):
    def init_hook(self, module):
        return module


def spread(module):
    """As `device_map="auto"` does: the later layers and what follows them go to a second GPU."""
    decoder = module.get_decoder()
    late = [*decoder.layers[len(decoder.layers) // 2 :], decoder.norm, decoder.rotary_emb]
    if module.get_output_embeddings().weight is not module.get_input_embeddings().weight:
        late.append(module.get_output_embeddings())
    mark([*module.parameters(), *module.buffers()], "cuda:0")
    for part in late:
        mark([*part.parameters(), *part.buffers()], "cuda:1")
    for part in {*decoder.layers, *late, module.get_output_embeddings(), decoder.embed_tokens}:
        own = next(iter([*part.parameters(), *part.buffers()]))
        add_hook_to_module(part, _Align(place(own)))
    return module
