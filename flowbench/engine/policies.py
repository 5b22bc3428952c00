"""From the logits of a batch to each row's best tokens, on the device."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor

from flowbench.engine.decoding_settings import GREEDY, Decoding
from flowbench.engine.devices import to_numpy, upload
from flowbench.engine.search import Tokens
from flowbench.errors import UsageError

Mix = Callable[..., Tensor]
"""From the logits [rows, vocabulary] of each of a reply's traces, to the ones that it goes by."""


def alone(logits: Tensor) -> Tensor:
    return logits


@dataclass(frozen=True)
class Contrastive:
    """`(1 + strength) * first - strength * second`, for the plausible tokens.

    A token is plausible if `first` gives it at least `cutoff` times its largest probability.
    """

    strength: float
    cutoff: float

    def __call__(self, first: Tensor, second: Tensor) -> Tensor:
        plausible = first >= first.amax(dim=-1, keepdim=True) + math.log(self.cutoff)
        contrast = (1 + self.strength) * first - self.strength * second
        return contrast.where(plausible, -torch.inf)


@dataclass(frozen=True)
class OnHost:
    """A user's function picks the one possible token from NumPy logits, an array a trace."""

    choose: Callable[[NDArray[np.float32], NDArray[np.float32]], int]

    def __call__(self, *logits: Tensor) -> Tensor:
        by_reply = to_numpy(torch.stack(logits, dim=1))
        tokens = [self.choose(*rows) for rows in by_reply]
        if not all(isinstance(t, Integral) and 0 <= t < by_reply.shape[2] for t in tokens):
            raise UsageError(f"`choose` must return a token's id, and gave {tokens}.")
        chosen = upload(np.array(tokens, dtype=np.int64)[:, None], logits[0].device)
        return torch.full_like(logits[0], -torch.inf).scatter(1, chosen, 0.0)


class History(NamedTuple):
    """What a row's choice depends on, beside its logits."""

    prompt: NDArray[np.int64]
    """The prompt's distinct tokens."""
    reply: Tokens
    seed: int


@dataclass(frozen=True)
class Policy:
    """Replies with equal policies are decoded together."""

    decoding: Decoding = GREEDY
    mix: Mix = alone

    def best(self, logits: Sequence[Tensor], rows: Sequence[History]) -> Tensor:
        """[rows]: the likeliest token, or the one that is drawn."""
        scores = self._scores(logits, rows)
        if self.decoding.temperature:
            scores = (scores - scores.amax(dim=-1, keepdim=True)) / self.decoding.temperature
            for narrow in self._filters:
                scores = narrow(None, scores)
            scores = scores + _gumbel_noise(scores, rows)
        return scores.argmax(dim=-1)

    def offers(self, logits: Sequence[Tensor], rows: Sequence[History], count: int) -> Tensor:
        """[rows, 2 * count + 1]: the best tokens, their log-probabilities, and that of the rest."""
        scores = self._scores([each.log_softmax(dim=-1) for each in logits], rows)
        top = scores.topk(min(count, scores.shape[1]))
        rest = scores.scatter_(1, top.indices, -torch.inf).logsumexp(dim=-1, keepdim=True)
        return torch.cat([top.indices.float(), top.values, rest], dim=1)

    def _scores(self, logits: Sequence[Tensor], rows: Sequence[History]) -> Tensor:
        scores = self.mix(*logits)
        if (penalty := self.decoding.repetition_penalty) == 1:
            return scores
        held = [np.array([*row.prompt, *row.reply]) for row in rows]
        width = max(map(len, held))
        repeated = upload([np.resize(tokens, width) for tokens in held], scores.device)
        penalised: Tensor = transformers.RepetitionPenaltyLogitsProcessor(penalty)(repeated, scores)
        return penalised

    @cached_property
    def _filters(self) -> list[Any]:
        top_k, top_p, min_p = self.decoding.top_k, self.decoding.top_p, self.decoding.min_p
        filters = [transformers.TopKLogitsWarper(top_k)] if top_k else []
        filters += [transformers.TopPLogitsWarper(top_p)] if top_p < 1 else []
        return filters + ([transformers.MinPLogitsWarper(min_p)] if min_p else [])


def _gumbel_noise(scores: Tensor, rows: Sequence[History]) -> Tensor:
    """With it, the best score is a draw from the softmax. Each row and step has a seed of its own.

    A draw from the cumulative probabilities would change with the rounding of another batch.
    """
    waits, generator = torch.empty_like(scores), torch.Generator(scores.device)
    for wait, row in zip(waits, rows, strict=True):
        [seed] = np.random.SeedSequence([row.seed, len(row.reply)]).generate_state(1, np.uint64)
        wait.exponential_(generator=generator.manual_seed(int(seed)))
    return -waits.clamp_(min=torch.finfo(waits.dtype).tiny).log_()
