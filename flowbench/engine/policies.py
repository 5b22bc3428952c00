"""How decoding picks each reply's next token."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flowbench.engine.devices import to_numpy, upload
from flowbench.errors import UsageError

Policy = Callable[..., Tensor]
"""From the logits [replies, vocabulary] of each of a reply's branches, to tokens [replies]."""


def greedy(logits: Tensor) -> Tensor:
    return logits.argmax(dim=-1)


@dataclass(frozen=True)
class Contrastive:
    """The best of `(1 + strength) * first - strength * second`, among the plausible tokens.

    A token is plausible if `first` gives it at least `cutoff` times its largest probability.
    """

    strength: float
    cutoff: float

    def __call__(self, first: Tensor, second: Tensor) -> Tensor:
        plausible = first >= first.amax(dim=-1, keepdim=True) + math.log(self.cutoff)
        contrast = (1 + self.strength) * first - self.strength * second
        return contrast.where(plausible, -torch.inf).argmax(dim=-1)


@dataclass(frozen=True)
class OnHost:
    """A user's function picks each token from NumPy logits, one array for each branch."""

    choose: Callable[[NDArray[np.float32], NDArray[np.float32]], int]

    def __call__(self, *logits: Tensor) -> Tensor:
        by_reply = to_numpy(torch.stack(logits, dim=1))
        tokens = [self.choose(*rows) for rows in by_reply]
        if not all(isinstance(t, Integral) and 0 <= t < by_reply.shape[2] for t in tokens):
            raise UsageError(f"`choose` must return a token's id, and gave {tokens}.")
        return upload(np.array(tokens, dtype=np.int64), logits[0].device)
