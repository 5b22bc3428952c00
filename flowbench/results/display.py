"""Lets objects show themselves in a notebook, through a renderer that is handed down to here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flowbench.inputs.geometry import Patches
from flowbench.inputs.media import Clip

_renderers: list[Callable[[object], str | None]] = []


def render_with(renderer: Callable[[object], str | None]) -> None:
    """`renderer` gives an object's HTML, or None if it has none."""
    _renderers[:] = [renderer]


class Shown:
    def _repr_html_(self) -> str | None:
        return _renderers[0](self) if _renderers else None


@dataclass(frozen=True, repr=False)
class PatchMap(Shown):
    """A number for each patch. A notebook shows it over the pictures or frames."""

    title: str
    values: NDArray[np.float32]
    patches: Patches
    clips: Sequence[Clip]

    def __repr__(self) -> str:
        return f"<PatchMap {self.title!r}: {len(self.values)} patches>"
