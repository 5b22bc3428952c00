"""What a pass over a prompt leaves behind, and the edited runs that branch off from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from torch import Tensor

from flowbench.engine.cache import Span
from flowbench.engine.changes import Change
from flowbench.engine.feed import Feed


class Queries(NamedTuple):
    """One layer's queries [1, heads, rows, width], and the factor of their scores."""

    query: Tensor
    scale: float


@dataclass(frozen=True, eq=False)
class Prefill:
    """A feed that the plain model has read."""

    feed: Feed
    spans: tuple[Span, ...]
    """The keys of all its rows, in order. All but the last span are inherited."""
    cross: Span | None
    """The picture's keys in the cross-attention layers."""
    queries: dict[int, Queries]
    """By layer, for the rows of the last span, if they were asked for."""
    final: Tensor
    """[hidden]: the last row's output."""

    def __len__(self) -> int:
        return len(self.feed)


@dataclass(frozen=True, eq=False)
class Branch:
    """A prompt's feed under an edit. The prefill is unedited, and may cover its first rows only."""

    feed: Feed
    prefill: Prefill | None
    edit: Sequence[Change] = ()
    matching_rows: int | None = None
    """How many of the prefill's rows have this feed's input, if not all."""
    is_settled: bool = False
    """Whether the prefill was computed under this very edit, so that no row needs it again."""

    def __len__(self) -> int:
        return len(self.feed)

    @cached_property
    def first_changed(self) -> int | None:
        """The first row, other than *last*, that the edit can change. Answer rows count."""
        rows = [change.first_row(self.block_start) for change in self.edit]
        return min((row for row in rows if row is not None), default=None)

    @cached_property
    def start(self) -> int:
        """The first prompt row that has to be computed."""
        cached = 0 if self.prefill is None else len(self.prefill)
        limits = (cached, self.matching_rows, None if self.is_settled else self.first_changed)
        return self.block_start(min(limit for limit in limits if limit is not None))

    @cached_property
    def two_streams(self) -> bool:
        """Whether a row is treated differently while it is last, and so must be computed twice."""
        return any(change.singles_out_last for change in self.edit)

    def spans_before(self, row: int) -> list[Span]:
        """The prefill's keys of the rows before this one."""
        spans = () if self.prefill is None else self.prefill.spans
        return [span._replace(stop=min(span.stop, row)) for span in spans if span.start < row]

    def block_start(self, row: int) -> int:
        """The first of the rows that see this one both ways, which are computed together."""
        blocks = self.feed.host_blocks
        if blocks is None or row >= len(blocks) or blocks[row] < 0:
            return row
        return int((blocks == blocks[row]).argmax())
