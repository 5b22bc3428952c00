"""The memory budget, `--memory`, and how it is shared out."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import torch

GIB = 2**30
CPU_DEFAULT = 4 * GIB
GPU_SHARE = 0.8
"""Of what the weights leave on a GPU. The rest is for the allocator and the CUDA context."""


@dataclass(frozen=True)
class Budget:
    """Bytes beside the weights. The shares are fixed, so that batches depend on settings alone."""

    total: int

    @classmethod
    def of(cls, model: Any, gib: float | None = None) -> Self:
        """So many GiB, or the default for the devices that the model is on."""
        if gib is not None:
            return cls(int(gib * GIB))
        weights: Counter[torch.device] = Counter()
        for weight in model.parameters():
            weights[weight.device] += weight.nbytes
        left = [
            torch.cuda.get_device_properties(device).total_memory - size
            for device, size in weights.items()
            if device.type == "cuda"
        ]
        return cls(int(GPU_SHARE * min(left)) if left else CPU_DEFAULT)

    @property
    def held(self) -> int:
        """For the pictures, frames and keys of the samples under way."""
        return 7 * self.total // 16

    @property
    def edited(self) -> int:
        """For the keys of edited traces that wait to be decoded together."""
        return 3 * self.total // 16

    @property
    def working(self) -> int:
        """For the tensors of one pass, and the keys of the replies being decoded."""
        return 5 * self.total // 16

    @property
    def ahead(self) -> int:
        """For pictures that a GPU run decodes ahead, or for the tiles that a CPU run keeps."""
        return self.total // 16
