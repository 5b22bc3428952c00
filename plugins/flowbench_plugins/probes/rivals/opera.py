from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat

import flowbench
from flowbench import BeamSearch, Capability, Ending, Explanation, Finding, Offers, Sample
from flowbench_plugins.probes.rivals.method import Rival, require_picture

WARM_UP = 10
"""So many tokens are chosen by their attention to the picture, and never taken back."""
Floats = NDArray[np.float64]


class Opera(Rival):
    """OPERA (Huang et al., 2024): a beam search that shuns over-trust in one token of the reply."""

    name = "opera"
    needs = (Capability.PATCH_STATES,)

    beams: int = Field(5, ge=1, le=16)
    """How many replies are kept at each step."""
    candidates: int = Field(5, ge=1, le=16)
    """How many tokens each beam tries out, and how often a position is gone back to."""
    scale: PositiveFloat = 50.0
    """Multiplies each attention weight in a column's product."""
    alpha: NonNegativeFloat = 1.0
    """The weight of the penalty."""
    threshold: int = Field(15, ge=2)
    """The search goes back when one token has drawn the trust on more steps than this."""

    def check(self, samples: Sequence[Sample]) -> None:
        self.refuse_candidates(samples)
        self.refuse_draws(samples)

    def run(self, trace: flowbench.Trace) -> Finding:
        require_picture(trace)
        return Finding(answer=trace.searched(lambda ending: OperaSearch(ending, self, trace)))

    def explain(self) -> Explanation:
        return Explanation(
            "The model answered again by a beam search that shuns replies whose attention gathers "
            "on one of their own tokens.",
            paper="OPERA (Huang et al., CVPR 2024)",
        )


class _Step(NamedTuple):
    """The search as it stood before one token, to go back to."""

    beams: list[tuple[int, ...]]
    scores: list[float]
    finished: list[tuple[float, tuple[int, ...]]]
    columns: Floats
    offers: Offers
    locations: NDArray[np.intp]
    """[beams]: the column that most of each beam's candidates trust most."""
    tried: list[tuple[int, int]]
    """The choices that were made from here, as (beam, token)."""


class OperaSearch(BeamSearch):
    def __init__(self, ending: Ending, options: Opera, trace: flowbench.Trace) -> None:
        super().__init__(ending, options.beams, trace.sample.decoding.length_penalty)
        self.n_ahead = options.candidates
        self.n_offers += options.candidates * options.beams  # each return bars as many as beams
        self._options, self._length, self._patches = options, len(trace), trace.patches.position
        self._columns: Floats = np.zeros((1, 0))
        """[beams, tokens less one]: the log of each column's product, without the latest row."""
        self._steps: list[_Step] = []
        self.returns: Counter[int] = Counter()
        """How often each position of the reply has been gone back to."""

    def step(self, offers: Offers) -> None:
        assert offers.attention is not None
        options, n_tokens = self._options, len(self.beams[0]) + 1
        sums = offers.attention.sum(axis=-1, keepdims=True, dtype=np.float64)
        sums[sums == 0] = 1
        with np.errstate(divide="ignore"):
            factors = np.log(options.scale * offers.attention[..., self._length :] / sums)
        columns = _widened(self._columns, n_tokens - 1) + factors[:, 0, :-1]
        log_phi = np.log(1e-7) + _widened(columns, n_tokens)[:, None] + factors[:, 1:]
        # A row that has no beam of its own counts as the first, as at the start.
        votes = [_commonest(own) for own in log_phi.argmax(axis=-1)]
        locations = np.array(votes + votes[:1] * (self.n_beams - len(votes)))
        saved = offers._replace(attention=None)
        self._steps.append(
            _Step(self.beams, self.scores, self.finished, columns, saved, locations, [])
        )

        if (position := self._position_to_return_to()) is not None:
            del self._steps[position + 1 :]
            self._choose_again()
            return
        if n_tokens > WARM_UP:
            bonus = -np.exp(np.minimum(log_phi.max(axis=-1), 600))  # the cap keeps sums finite
        else:
            bonus = (offers.attention[:, 1:, self._patches] / sums[:, 1:]).sum(axis=-1)
        logits = offers.logprobs[:, : self.n_ahead] + options.alpha * bonus
        self._choose(offers.tokens[:, : self.n_ahead], _log_softmax(logits))

    def _position_to_return_to(self) -> int | None:
        """The token after the trusted one or, when its returns are used up, that one itself."""
        trusted = _commonest(self._steps[-1].locations)
        counts = (np.array([step.locations for step in self._steps]) == trusted).sum(axis=0)
        if trusted >= WARM_UP and (counts > self._options.threshold).all():
            for position in (trusted + 1, trusted):
                if self.returns[position] < self._options.candidates:
                    self.returns[position] += 1
                    return position
        return None

    def _choose_again(self) -> None:
        """Among all tokens but those tried here, and without a penalty, as the authors' code."""
        self.beams, self.scores, self.finished, _, offers, _, tried = self._steps[-1]
        logits = offers.logprobs.astype(np.float64)
        for beam, token in tried:
            logits[beam, offers.tokens[beam] == token] = -np.inf
        with_rest = np.column_stack([logits, offers.rest])
        self._choose(offers.tokens, _log_softmax(with_rest)[:, :-1])

    def _choose(self, tokens: NDArray[np.int64], logprobs: NDArray[Any]) -> None:
        parents, step = self.extend(tokens, logprobs), self._steps[-1]
        step.tried.extend(zip(parents, (beam[-1] for beam in self.beams), strict=True))
        self._columns = step.columns[parents]


def _widened(columns: Floats, count: int) -> Floats:
    """With empty products in the new columns."""
    return np.pad(columns, ((0, 0), (0, count - columns.shape[1])))


def _log_softmax(logits: NDArray[Any]) -> NDArray[Any]:
    from scipy.special import log_softmax  # slow to import

    return np.asarray(log_softmax(logits, axis=-1))


def _commonest(locations: NDArray[np.intp]) -> int:
    """Of several, the earliest."""
    return int(np.bincount(locations).argmax())
