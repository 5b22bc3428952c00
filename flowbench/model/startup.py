"""The first calls that need torch and transformers, which take seconds to import."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flowbench.engine.collector import making_lasting_objects
from flowbench.model.checkpoint import Checkpoint

if TYPE_CHECKING:
    from flowbench.model.model import Model


def load(
    checkpoint: Checkpoint, dtype: str | None, device: str | None, memory: float | None
) -> Model:
    with making_lasting_objects():
        from flowbench.model.loading import load_checkpoint

        return load_checkpoint(checkpoint, dtype, device, memory)


def dtype_on(device: str | None, dtype: str | None) -> str:
    """The dtype that was asked for, or else the device's default."""
    if dtype:
        return dtype
    with making_lasting_objects():
        from flowbench.model.loading import choose_device, choose_dtype

    return choose_dtype(None, choose_device(device) if device in (None, "auto") else str(device))
