"""Moves numbers between the host and a device."""

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor


def upload(values: ArrayLike, device: torch.device) -> Tensor:
    """Put indices or flags on the device, without waiting for the work that is queued there."""
    return torch.from_numpy(np.array(values)).to(device, non_blocking=True)


def to_numpy(tensor: Tensor) -> NDArray[np.float32]:
    """Fetch a tensor in float32. This waits for the device."""
    return tensor.float().cpu().numpy()
