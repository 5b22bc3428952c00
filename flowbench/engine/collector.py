"""Holds Python's garbage collector back."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def making_lasting_objects() -> Iterator[None]:
    """For large imports, a fifth of whose time the collector spends on objects that all stay."""
    with collector_paused():
        yield
        if not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()  # together, these make every object old without looking at any
