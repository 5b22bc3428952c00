"""General pieces that a probe describes its results with. The report draws them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ConfigDict, Field, TypeAdapter

from flowbench.errors import UsageError
from flowbench.results.display import Shown
from flowbench.results.statistics import Estimate

LEAST_POINTS = 10.0
"""How far a grid's colours reach at least, if its unit is percent."""


@dataclass(frozen=True)
class Explanation:
    """What a probe does, for a reader of its report who has not read the paper."""

    intervention: str
    """One plain sentence on what was done to the model."""
    paper: str = ""
    """Such as "FG-TRACER (Saporita et al., WACV 2026)"."""
    terms: Mapping[str, str] = field(default_factory=dict)
    """The meaning of each word that its pieces and conditions use as a label."""


@dataclass(frozen=True, kw_only=True)
class _Piece(Shown):
    title: str
    """Also names the piece's files, and pairs it with its twin in another run."""
    caption: str = ""
    """How to read it. The report adds what it knows itself, such as that it has intervals."""
    headline: bool = False
    """Whether the terminal shows it too."""
    figure: str = ""
    """Charts that name the same figure are its panels: side by side, on the same scales."""


@dataclass(frozen=True)
class Series:
    """One line of `Curves`, with the band from `low` to `high` if it has one."""

    name: str
    y: list[float]
    low: list[float] | None = None
    high: list[float] | None = None
    x: list[float] | None = None
    """Where its points lie, if not at the `x` of its `Curves`."""
    is_interval: bool = False
    """Whether its band is a 95% interval."""

    @classmethod
    def of(cls, name: str, estimates: list[Estimate], floor: float = -math.inf) -> Self:
        """A line with its 95% band, which ends at `floor` and closes at points without one."""
        points = [point.within(floor) for point in estimates]
        y = [point.value for point in points]
        if all(point.low is None for point in points):
            return cls(name, y)
        low = [point.value if point.low is None else point.low for point in points]
        high = [point.value if point.high is None else point.high for point in points]
        return cls(name, y, low, high, is_interval=True)


@dataclass(frozen=True, kw_only=True)
class Curves(_Piece):
    """Lines over one axis."""

    x: list[float]
    series: list[Series]
    x_label: str
    """With "Layer", a report on several checkpoints overlays their curves by relative depth."""
    y_label: str
    marks: list[float] = field(default_factory=list)
    """Places on the x axis that get a dotted line."""
    marks_label: str = ""
    y_most: float | None = None
    """The y axis ends here at the latest, so that one outlier cannot flatten the rest."""
    kind: Literal["curves"] = "curves"

    @property
    def is_cut_off(self) -> bool:
        """Whether a line or a band passes `y_most`."""
        highest = (y for line in self.series for y in line.high or line.y)
        return self.y_most is not None and any(y > self.y_most for y in highest)


@dataclass(frozen=True, kw_only=True)
class Bars(_Piece):
    """A bar for each label, with its interval."""

    labels: list[str]
    values: list[Estimate]
    x_label: str
    y_label: str
    kind: Literal["bars"] = "bars"


@dataclass(frozen=True, kw_only=True)
class Grid(_Piece):
    """A heat map. Colours diverge from `centre` where one is given."""

    rows: list[str]
    columns: list[str]
    values: list[list[float | None]]
    unit: str
    row_label: str = ""
    column_label: str = ""
    centre: float | None = None
    text: list[list[str]] | None = None
    """Shown in the cells in place of the numbers."""
    least_reach: float | None = None
    """The colours reach at least so far, from `centre` or else from the lowest value, so that a
    slight change looks slight. By default 10 if `unit` holds a percent sign, and otherwise 0."""
    kind: Literal["grid"] = "grid"

    @property
    def colour_limits(self) -> tuple[float, float]:
        """The values at the two ends of its colours."""
        values = np.array(self.values, dtype=float)
        defined = values[np.isfinite(values)].tolist() or [self.centre or 0.0]
        least = LEAST_POINTS * ("%" in self.unit) if self.least_reach is None else self.least_reach
        low, high = min(defined), max(defined)
        if self.centre is None:
            return low, low + (max(high - low, least) or 1)
        reach = max(high - self.centre, self.centre - low, least) or 1
        return self.centre - reach, self.centre + reach

    @classmethod
    def of(cls, values: ArrayLike, title: str = "", **fields: Any) -> Self:
        """From an array [rows, columns], which are numbered unless `fields` names them."""
        table = np.asarray(values, dtype=float)
        if table.ndim != 2:
            raise UsageError(f"A grid has two axes, and these values have the shape {table.shape}.")
        rows, columns = ([str(number) for number in range(count)] for count in table.shape)
        numbered: dict[str, Any] = {"rows": rows, "columns": columns, "unit": ""}
        return cls(title=title, values=table.tolist(), **numbered | fields)


@dataclass(frozen=True, kw_only=True)
class Table(_Piece):
    """Rows of texts, numbers and estimates."""

    columns: list[str]
    rows: list[list[str | int | float | Estimate | None]]
    kind: Literal["table"] = "table"

    @property
    def numeric_columns(self) -> list[bool]:
        """For each column, whether it is free of text."""
        places = range(len(self.columns))
        return [not any(isinstance(row[place], str) for row in self.rows) for place in places]


@dataclass(frozen=True)
class Shading:
    """One way to paint a sample's patches: heat from `values`, or the `chosen` ones marked."""

    name: str
    values: list[float] | None = None
    chosen: list[int] | None = None
    hide: bool = False
    """Dim the chosen patches, as for a mask, in place of highlighting them."""
    scale: str = ""
    """Heat maps that name the same scale stand side by side, in the same colours."""


@dataclass(frozen=True, kw_only=True)
class Overlay(_Piece):
    """Patches drawn over a sample's pictures or frames."""

    patches: list[list[float]]
    """A row a patch, from `Patches.table()`: media, first frame, last frame, grid, x1, y1, x2, y2.

    The grids of one frame may overlap: tiles, and the thumbnail of the whole.
    """
    shadings: list[Shading]
    words: list[list[str]] | None = None
    """[patches, layers], shown for the patch that is pointed at."""
    word_weights: list[list[float]] | None = None
    """The probability of each of `words`."""
    kind: Literal["overlay"] = "overlay"


@dataclass(frozen=True, kw_only=True)
class ColouredText(_Piece):
    """Tokens coloured by a value each. Choosing one shows its curves."""

    tokens: list[str]
    values: list[float]
    unit: str
    curves: Sequence[Curves] | None = None
    """One for each token. A page that is short of room takes those of the highest values."""
    kind: Literal["text"] = "text"


Piece = Annotated[
    Curves | Bars | Grid | Table | Overlay | ColouredText, Field(discriminator="kind")
]
"""Anything that a probe's summary or view can show."""

PIECE: TypeAdapter[Piece] = TypeAdapter(
    Piece, config=ConfigDict(defer_build=True, ser_json_inf_nan="constants")
)


def as_json(piece: Piece) -> bytes:
    """NumPy's numbers are written as Python's, and undefined ones as NaN or Infinity."""
    return PIECE.dump_json(piece, warnings=False, fallback=lambda value: value.tolist())
