"""CUDA graphs on a CPU: a replay runs the same operators on the same tensors, and no Python."""

from functools import partial

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


class PretendGraph:
    """As on a GPU, recording changes no tensor, and the numbers that it makes mean nothing."""

    recording = None

    def __init__(self):
        self._steps = []

    def capture_begin(self, **_):
        assert PretendGraph.recording is None
        PretendGraph.recording = self

    def capture_end(self):
        PretendGraph.recording = None

    def pool(self):
        return None

    def note(self, compute, results):
        self._steps.append((compute, tensors(results)))
        with torch._C.DisableTorchFunction(), torch.inference_mode():
            for result in tensors(results):
                if result.is_floating_point():
                    result.fill_(torch.nan)

    def replay(self):
        assert PretendGraph.recording is None
        with torch._C.DisableTorchFunction(), torch.inference_mode():
            for compute, results in self._steps:
                for result, value in zip(results, tensors(compute()), strict=False):
                    result.copy_(value)


class RecordingStream(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        compute = partial(func, *args, **kwargs)
        with torch._C.DisableTorchFunction():
            if func._schema.is_mutable:
                PretendGraph.recording.note(compute, ())
                return kwargs.get("out", args[0])
            result = compute()
            given = {tensor.untyped_storage().data_ptr() for tensor in tensors(args)}
            if not any(tensor.untyped_storage().data_ptr() in given for tensor in tensors(result)):
                PretendGraph.recording.note(compute, result)
        return result
