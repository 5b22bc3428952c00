"""CPU tensors that claim to be on GPUs, and refuse to mix as real ones do."""

import torch
from accelerate.hooks import AlignDevicesHook, add_hook_to_module
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU = torch.device("cpu")


def place(tensor):
    return getattr(tensor, "pretend", CPU)


def tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def mark(result, device):
    device = torch.device(device)
    for tensor in tensors(result, getattr(result, "n_fields", None) and tuple(result)):
        tensor.pretend = CPU if device == CPU else torch.device("cuda", device.index or 0)
    return result


class PretendGpus(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        if func == Tensor.device.__get__:
            return place(args[0])
        if name in ("numpy", "__array__") and place(args[0]) != CPU:
            raise TypeError("NumPy cannot read a tensor on a GPU")
        if name in ("to", "type_as", "cpu"):
            return self._move(args[0], [*args[1:], *kwargs.values(), *[CPU] * (name == "cpu")])
        if func is torch.autograd.grad:
            return tuple(map(mark, func(*args, **kwargs), map(place, tensors(args[1]))))
        if kwargs.get("device") is not None:
            return mark(func(*args, **kwargs | {"device": CPU}).clone(), kwargs["device"])
        given = tensors(args, kwargs)
        places = {place(t) for t in given if t.ndim or place(t) != CPU}
        if name in ("__getitem__", "__setitem__"):  # indices may be on the CPU
            places = {place(t) for t in tensors(args[1])} - {CPU}
            places |= {place(args[0]), *(place(t) for t in tensors(args[2:]) if t.ndim)}
        if len(places) > 1:
            raise RuntimeError(f"{name} got tensors on {places}")
        return mark(func(*args, **kwargs), places.pop() if places else CPU)

    def _move(self, tensor, targets):
        device, dtype = place(tensor), tensor.dtype
        for target in targets:
            if isinstance(target, Tensor):
                device, dtype = place(target), target.dtype
            elif isinstance(target, torch.dtype):
                dtype = target
            elif isinstance(target, str | torch.device):
                device = target
        return mark(tensor.to(dtype, copy=True), device)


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
