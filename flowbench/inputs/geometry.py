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

    @classmethod
    def none(cls) -> Self:
        """The patches of a prompt without media."""
        empty = np.zeros((0, 4), dtype=int)
        return cls(empty[:, 0], empty[:, 0], empty[:, :2], empty, empty[:, :3])

    def __len__(self) -> int:
        return len(self.position)

    def overlapping(self, regions: Iterable[Region]) -> NDArray[np.bool_]:
        """[patches]: which share some area with one of the regions."""
        overlaps = np.zeros(len(self), dtype=bool)
        for region in regions:
            start = np.maximum(self.box[:, :2], region.box[:2])
            end = np.minimum(self.box[:, 2:], region.box[2:])
            shown = (self.frames[:, 0] <= region.frame) & (region.frame <= self.frames[:, 1])
            overlaps |= (self.media == region.media) & shown & (end - start > 1e-6).all(axis=1)
        return overlaps

    def grown(self, chosen: NDArray[np.bool_], rings: int) -> NDArray[np.bool_]:
        """[patches]: the chosen ones, and `rings` rings of 8-neighbours on their grids."""
        grown = chosen.copy()
        for grid in np.unique(self.cell[chosen, 0]):
            on_grid = self.cell[:, 0] == grid
            offsets = self.cell[on_grid, None, 1:] - self.cell[on_grid & chosen, 1:]
            grown[on_grid] = np.abs(offsets).max(axis=-1).min(axis=1) <= rings
        return grown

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
    """[rows, 2]: each row's extent."""
    frames: tuple[int, int] = (0, 0)
    """The first and last frame that its patches show."""
    tile: int | None = None
    """The side of a square tile, where patches come tile by tile and not row by row."""
    before_tile: int = 0
    """How many placeholders that stand for no pixels come before each tile, as a class token."""
    after_row: int = 0
    """How many come after each row, as a newline."""
    after: int = 0
    """How many come after the whole grid."""

    @classmethod
    def stretched(cls, size: tuple[int, int], rows: int, columns: int, **order: Any) -> Self:
        """The whole picture, in equal cells."""
        return cls(strip(columns, size[0]), strip(rows, size[1]), **order)

    def order(self) -> NDArray[Any]:
        """[placeholders]: the row-major cell of each, or -1 if it stands for no pixels."""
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
        """Give the placeholders' positions, in order, to the views of each of the media."""
        views = [(index, view) for index, its_views in enumerate(media) for view in its_views]
        orders = [view.order() for _, view in views]
        counts = [len(order) for order in orders]
        if sum(counts) != len(placeholders):
            raise SampleError(
                f"The adapter expects {sum(counts)} picture tokens and the prompt has "
                f"{len(placeholders)}. Run `flowbench check` on this model with these -M options."
            )
        fields = []
        positions = np.split(placeholders, np.cumsum(counts)[:-1])
        for grid, ((index, view), order) in enumerate(zip(views, orders, strict=True)):
            row, column = np.divmod(order[order >= 0], len(view.xs))
            ones = np.ones_like(row)
            box = np.stack([view.xs[column], view.ys[row]], axis=-1).reshape(-1, 4)
            cell = np.column_stack([grid * ones, row, column])
            frames = np.outer(ones, view.frames)
            fields.append((positions[grid][order >= 0], index * ones, frames, box, cell))
        media_index = np.repeat([index for index, _ in views], counts)
        by_media = (placeholders[media_index == index] for index in range(len(media)))
        patches = Patches(*(np.concatenate(field) for field in zip(*fields, strict=True)))
        return cls(patches, tuple(range(span[0], span[-1] + 1) for span in by_media))
