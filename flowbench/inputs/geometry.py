"""Where each patch stands in the prompt, and which pixels it stands for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from flowbench.errors import SampleError
from flowbench.inputs.sample import Region


@dataclass(frozen=True)
class Patches:
    """A sample's patches, in the order in which the model sees them."""

    position: NDArray[Any]
    """[patches]: in the prompt or, for a cross-attention model, among the picture's keys."""
    media: NDArray[Any]
    """[patches]: which of the sample's media."""
    frames: NDArray[Any]
    """[patches, 2]: first and last frame."""
    box: NDArray[Any]
    """[patches, 4]: x1, y1, x2, y2 in the original. Padding reaches beyond its edges."""
    cell: NDArray[Any]
    """[patches, 3]: grid, row, column. The tiles of one frame are one grid, its thumbnail another.

    Grids are numbered across the whole sample.
    """

    def __len__(self) -> int:
        return len(self.position)

    def overlapping(self, regions: Iterable[Region]) -> NDArray[np.bool_]:
        """[patches]: which share some area with one of the regions."""
        found = np.zeros(len(self), dtype=bool)
        for region in regions:
            start = np.maximum(self.box[:, :2], region.box[:2])
            end = np.minimum(self.box[:, 2:], region.box[2:])
            shown = (self.frames[:, 0] <= region.frame) & (region.frame <= self.frames[:, 1])
            found |= (self.media == region.media) & shown & (end - start > 1e-6).all(axis=1)
        return found

    def grown(self, chosen: NDArray[np.bool_], rings: int) -> NDArray[np.bool_]:
        """[patches]: the chosen ones, and `rings` rings of 8-neighbours on their grids."""
        found = chosen.copy()
        for grid in np.unique(self.cell[chosen, 0]):
            here = self.cell[:, 0] == grid
            steps = np.abs(self.cell[here, None, 1:] - self.cell[here & chosen, 1:]).max(axis=-1)
            found[here] = steps.min(axis=1) <= rings
        return found

    def table(self) -> NDArray[np.float32]:
        """[patches, 8], as an `Overlay` takes them."""
        columns = [self.media, self.frames, self.cell[:, 0], self.box]
        return np.column_stack(columns).astype(np.float32)


def strip(count: int, end: float, start: float = 0.0) -> NDArray[Any]:
    """[count, 2]: equal intervals that cover `start` to `end`."""
    edges = np.linspace(start, end, count + 1)
    return np.column_stack([edges[:-1], edges[1:]])


@dataclass(frozen=True)
class View:
    """A grid of patches on one frame, and the order of its placeholders."""

    xs: NDArray[Any]
    """[columns, 2]: each column's extent in the original's pixels."""
    ys: NDArray[Any]
    frames: tuple[int, int] = (0, 0)
    tile: int | None = None
    """The side of a square tile, where patches come tile by tile and not row by row."""
    before_tile: int = 0
    """Placeholders that stand for no pixels, before each tile; after each row; after all."""
    after_row: int = 0
    after: int = 0

    @classmethod
    def stretched(cls, size: tuple[int, int], rows: int, columns: int, **order: Any) -> Self:
        """The whole picture, in equal cells."""
        return cls(strip(columns, size[0]), strip(rows, size[1]), **order)

    def order(self) -> NDArray[Any]:
        """For each placeholder, its row-major cell, or -1."""
        cells = np.arange(len(self.ys) * len(self.xs)).reshape(len(self.ys), -1)
        if self.tile is not None:
            tiles = cells.reshape(-1, self.tile, len(self.xs) // self.tile, self.tile)
            cells = tiles.swapaxes(1, 2).reshape(-1, self.tile**2)
        cells = np.pad(cells, ((0, 0), (self.before_tile, self.after_row)), constant_values=-1)
        return np.pad(cells.ravel(), (0, self.after), constant_values=-1)


@dataclass(frozen=True)
class Layout:
    """What an adapter knows about one encoded prompt."""

    patches: Patches
    spans: tuple[range, ...]
    """The `image` group: for each of the media, its first to its last placeholder position.

    Empty for a cross-attention model, whose placeholders are text.
    """

    @classmethod
    def of(cls, placeholders: NDArray[Any], media: Sequence[Sequence[View]]) -> Self:
        """Deal the placeholders' positions out to the views of each of the media, in order."""
        views = [(index, view) for index, own in enumerate(media) for view in own]
        orders = [view.order() for _, view in views]
        counts = [len(order) for order in orders]
        if sum(counts) != len(placeholders):
            raise SampleError(
                f"The adapter expects {sum(counts)} picture tokens and the prompt has "
                f"{len(placeholders)}. Run `flowbench check` on this model with these -M options."
            )
        fields = []
        dealt = np.split(placeholders, np.cumsum(counts)[:-1])
        for grid, ((index, view), order) in enumerate(zip(views, orders, strict=True)):
            row, column = np.divmod(order[order >= 0], len(view.xs))
            ones = np.ones_like(row)
            box = np.stack([view.xs[column], view.ys[row]], axis=-1).reshape(-1, 4)
            cell = np.column_stack([grid * ones, row, column])
            frames = np.outer(ones, view.frames)
            fields.append((dealt[grid][order >= 0], index * ones, frames, box, cell))
        owner = np.repeat([index for index, _ in views], counts)
        owned = (placeholders[owner == index] for index in range(len(media)))
        patches = Patches(*(np.concatenate(field) for field in zip(*fields, strict=True)))
        return cls(patches, tuple(range(own[0], own[-1] + 1) for own in owned))
