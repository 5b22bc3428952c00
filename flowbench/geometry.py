"""Where each patch stands in the prompt, and which pixels it stands for."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowbench.sample import Region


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


@dataclass(frozen=True)
class Layout:
    """What an adapter knows about one encoded prompt."""

    patches: Patches
    spans: tuple[range, ...]
    """The `image` group: for each of the media, its first to its last placeholder position.

    Empty for a cross-attention model, whose placeholders are text.
    """
