"""How a reply is to be decoded. The names and their meanings are those of `generate`."""

from typing import Annotated

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveFloat
from pydantic.dataclasses import dataclass

MOST_BEAMS = 64
Share = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True, kw_only=True, config=ConfigDict(extra="forbid", allow_inf_nan=False))
class Decoding:
    """How a reply's tokens are chosen. By default, greedily."""

    temperature: Annotated[float, Field(ge=0)] = 0.0
    """Above 0, tokens are drawn at random, from the logits divided by it."""
    top_k: NonNegativeInt = 0
    """Draw among so many of the likeliest tokens. 0 is all."""
    top_p: Share = 1.0
    """Draw among the likeliest tokens that have this much probability together."""
    min_p: Share = 0.0
    """Draw among the tokens that have this share of the largest probability."""
    seed: NonNegativeInt = 0
    """Another one gives other draws. They also depend on `--seed` and on the sample's id."""
    num_beams: Annotated[int, Field(ge=1, le=MOST_BEAMS)] = 1
    """Above 1, a beam search."""
    length_penalty: Annotated[float, Field(ge=-10, le=10)] = 1.0
    """A finished beam's log-probability is divided by its length to this power."""
    repetition_penalty: PositiveFloat = 1.0
    """Above 1, lowers the tokens that the prompt or the reply holds already."""

    def __post_init__(self) -> None:
        if self.temperature and self.num_beams > 1:
            raise ValueError("beams are not drawn at random: give temperature or num_beams")
        if not self.temperature and (self.top_k or self.top_p < 1 or self.min_p or self.seed):
            raise ValueError("top_k, top_p, min_p and seed need a temperature above 0")
        if self.num_beams == 1 and self.length_penalty != 1:
            raise ValueError("length_penalty needs num_beams above 1")


GREEDY = Decoding()
