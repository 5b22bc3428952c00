"""What was read from a trace."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import ReferenceType

import numpy as np
from numpy.typing import NDArray

from flowbench.engine.changes import Change, RowLabels, Site

if TYPE_CHECKING:
    from torch import Tensor

    from flowbench.engine.branch import Prefill


class Origin(NamedTuple):
    """The run in which values were read."""

    prefill: ReferenceType[Prefill]
    edit: tuple[Change, ...]
    tokens: tuple[int, ...]
    checksum: Tensor
    """The values' own, since the user may change them in place."""


@dataclass(eq=False, repr=False)
class Values:
    """A site's values or gradients, on the model's device. `At.set` takes them as they are."""

    tensor: Tensor
    """[layers, rows, hidden], [layers, rows, heads, width] or [layers, rows, heads, keys].

    An attribution is summed over the last of these axes.
    """
    site: Site
    layers: tuple[int, ...]
    heads: tuple[int, ...] | None
    rows: RowLabels
    origin: Origin | None = field(default=None, init=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def positions(self) -> NDArray[np.int64]:
        """[rows]: the group's prompt positions, then the answer's, then last for each token."""
        return self.rows.positions

    @property
    def is_last(self) -> NDArray[np.bool_]:
        """[rows]: whether the row was read as *last*, while it predicted a token."""
        return self.rows.is_last

    def numpy(self) -> NDArray[np.float32]:
        """A copy in float32."""
        return self.tensor.float().cpu().numpy().copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"<Values at {self.site}: {' × '.join(map(str, self.shape))}>"
