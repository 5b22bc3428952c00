"""A sample's pictures or frames with patches painted over them, as a figure for a paper."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.typing import NDArray
from PIL import Image

from flowbench.inputs.sample import Region
from flowbench.report.figures import STYLE, saved_as
from flowbench.report.look import COLUMN, TOP_PERCENTILE, TWO_COLUMNS, with_arrows
from flowbench.results.pieces import Overlay, Shading
from flowbench.results.records import Record
from flowbench.results.run import Run

MOST_FRAMES, MOST_COLUMNS = 8, 5
HIGHLIGHT = "#E69F00"
_BOX: dict[str, Any] = {"fill": False, "color": "#ff3d8b"}


class Frame(NamedTuple):
    """One frame of one of a sample's media."""

    media: int
    number: int
    size: tuple[int, int]
    """The original's, whose pixels the boxes are in."""
    picture: Path | Image.Image


def draw_overlay(overlay: Overlay, record: Record, run: Run) -> bytes:
    """`draw_patches` on a run folder's previews."""
    frames = [
        Frame(media, number, preview.size, run.file(name))
        for media, preview in enumerate(record.media)
        for number, name in enumerate(preview.files)
    ]
    return draw_patches(overlay, frames, record.regions)


def draw_patches(overlay: Overlay, frames: Sequence[Frame], regions: Sequence[Region]) -> bytes:
    """A PNG with a row for each shading and a column for each frame."""
    frames = frames[:: math.ceil(len(frames) / MOST_FRAMES)]
    rows, columns = len(overlay.shadings), len(frames)
    if len(frames) == 1:  # one picture's shadings stand side by side
        rows, columns = math.ceil(rows / MOST_COLUMNS), min(rows, MOST_COLUMNS)
    width, height = frames[0].size
    inches = COLUMN if columns == 1 else TWO_COLUMNS
    row_inches = inches / columns * min(max(height / width, 0.3), 2) + 0.3
    patches = np.array(overlay.patches)
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(inches, row_inches * rows + 0.2), layout="constrained")
        for row, shading in enumerate(overlay.shadings):
            panels = []
            for column, frame in enumerate(frames):
                axes = figure.add_subplot(rows, columns, row * len(frames) + column + 1)
                axes.set_title("" if column else with_arrows(shading.name), loc="left")
                _draw_frame(axes, frame, regions)
                paint = _shade(axes, frame, patches, shading)
                if shading.values is not None:
                    paint.set_clim(_limits(shading, overlay.shadings))
                panels.append(axes)
            if shading.values is not None:
                figure.colorbar(
                    paint,
                    cax=panels[0].inset_axes((0, -0.1, 1, 0.05)),
                    location="bottom",
                    extend="max",
                )
        if regions:
            key = Rectangle((0, 0), 1, 1, **_BOX)
            figure.legend([key], ["the object that is asked about"], loc="outside lower left")
        return saved_as(figure, "png", dpi=200)


def _limits(shading: Shading, among: Sequence[Shading]) -> tuple[float, float]:
    """The same in all frames, and for all shadings of one scale."""
    alike = [other for other in among if shading.scale and other.scale == shading.scale]
    values = np.array([other.values for other in alike or [shading]], dtype=float)
    low, nearly_all, high = np.nanpercentile(values, [0, TOP_PERCENTILE, 100])
    return low, nearly_all if nearly_all > low else high


def _draw_frame(axes: Any, frame: Frame, regions: Sequence[Region]) -> None:
    """The picture, with the boxes of the object that the question is about."""
    source = frame.picture
    with Image.open(source) if isinstance(source, Path) else nullcontext(source) as picture:
        axes.imshow(picture, extent=(0, frame.size[0], frame.size[1], 0))
    axes.set_axis_off()
    for region in regions:
        if (region.media, region.frame) == (frame.media, frame.number):
            x1, y1, x2, y2 = region.box
            axes.add_artist(Rectangle((x1, y1), x2 - x1, y2 - y1, zorder=2, **_BOX))


def _shade(axes: Any, frame: Frame, patches: NDArray[Any], shading: Shading) -> PolyCollection:
    """Paint the frame's finest grid. `patches` is [patches, 8], as in `Overlay.patches`."""
    media, first_frame, last_frame, grid = patches[:, :4].astype(int).T
    shown = (media == frame.media) & (first_frame <= frame.number) & (frame.number <= last_frame)
    if shown.any():
        shown &= grid == np.bincount(grid[shown]).argmax()
    if shading.values is None:
        shown &= np.isin(np.arange(len(patches)), shading.chosen or [])
        look: Any = {"facecolor": "black" if shading.hide else HIGHLIGHT}
    else:
        look = {"array": np.array(shading.values)[shown], "cmap": "viridis"}
    boxes = patches[shown, 4:]
    corners = [[(x1, y1), (x2, y1), (x2, y2), (x1, y2)] for x1, y1, x2, y2 in boxes]
    alpha = 0.85 if shading.hide else 0.55
    paint = PolyCollection(corners, alpha=alpha, linewidth=0, **look)
    axes.add_collection(paint, autolim=False)
    return paint
