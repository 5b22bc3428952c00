"""What one reply makes of the tokens that the model offers it, step by step, on the host."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Tokens = tuple[int, ...]


@dataclass(frozen=True)
class Ending:
    """Where a reply ends."""

    limit: int
    """The most tokens that it may have."""
    is_closed: Callable[[Tokens], bool]
    """Whether the model has ended it, with a closing token or a stop text."""
    n_closing_tokens: int

    def __call__(self, tokens: Tokens) -> bool:
        return len(tokens) >= self.limit or self.is_closed(tokens)


class Offers(NamedTuple):
    """The model's best next tokens for each of a reply's beams."""

    tokens: NDArray[np.int64]
    """[beams, offers], the best first."""
    logprobs: NDArray[Any]
    """[beams, offers], after any contrast and repetition penalty."""
    rest: NDArray[Any]
    """[beams]: the log of all other tokens' probability."""
    attention: NDArray[Any] | None
    """[beams, 1 + n_ahead, positions]: the last layer's weights, the largest of the heads'.

    First those of the beam's last token, or zeros if it has none; then those that each of the
    first offers would have, with its weight on itself at the last position.
    """


class Search:
    """One reply in the making. This one takes the best offer at each step."""

    n_beams = 1
    """The most `beams` that it ever has."""
    n_offers = 1
    """How many tokens it is offered for each."""
    n_ahead = 0
    """How many of those the model tries out first, for `Offers.attention`."""

    def __init__(self, ending: Ending) -> None:
        self.ending = ending
        self.beams: list[Tokens] = [()]
        """Equally long. Any that is not an earlier beam and one more token is computed anew."""
        self.result: Tokens | None = None
        """Ends the search. It includes the closing token."""

    def step(self, offers: Offers) -> None:
        """Set the next `beams`, or the `result`."""
        self.beams = [(*self.beams[0], int(offers.tokens[0, 0]))]
        if self.ending(self.beams[0]):
            self.result = self.beams[0]


class BeamSearch(Search):
    """As `generate` does it, with `early_stopping=False`."""

    def __init__(self, ending: Ending, n_beams: int, length_penalty: float = 1.0) -> None:
        super().__init__(ending)
        self.n_beams, self._length_penalty = n_beams, length_penalty
        self.n_offers = max(2, 1 + ending.n_closing_tokens) * n_beams
        self.scores = [0.0]
        """Each beam's log-probability."""
        self.finished: list[tuple[float, Tokens]] = []
        """The best replies so far, each after its score."""

    def step(self, offers: Offers) -> None:
        self.extend(offers.tokens, offers.logprobs)

    def extend(self, tokens: NDArray[np.int64], logprobs: NDArray[Any]) -> list[int]:
        """Go on with the best of these tokens [beams, n]. Gives each new beam's parent."""
        beams, scores, parents, finished = [], [], [], list(self.finished)
        divisor = (len(self.beams[0]) + 1) ** self._length_penalty
        for rank, (score, parent, token) in enumerate(self._ranked(tokens, logprobs)):
            beam = (*self.beams[parent], token)
            if not self.ending(beam):
                beams.append(beam)
                scores.append(score)
                parents.append(parent)
            elif rank < self.n_beams:
                finished.append((score / divisor, beam))
            if len(beams) == self.n_beams:
                break
        self.beams, self.scores = beams, scores
        self.finished = sorted(finished, key=lambda reply: -reply[0])[: self.n_beams]
        is_full = len(self.finished) == self.n_beams
        if not beams or (is_full and scores[0] / divisor <= self.finished[-1][0]):
            self.result = self.finished[0][1]
        return parents

    def _ranked(
        self, tokens: NDArray[np.int64], logprobs: NDArray[Any]
    ) -> Iterable[tuple[float, int, int]]:
        """Each possible continuation's score, beam and token, the best first."""
        totals = (np.array(self.scores)[:, None] + logprobs).ravel()
        order = np.argsort(-totals, kind="stable")[: (totals > -np.inf).sum()]
        columns = totals[order], order // tokens.shape[1], tokens.ravel()[order]
        return zip(*(column.tolist() for column in columns), strict=True)
