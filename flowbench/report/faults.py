"""Keeps a fault in one piece from costing the rest of a report."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from flowbench.errors import FlowbenchError

log = logging.getLogger("flowbench")


@contextmanager
def left_out_on_fault(what: str) -> Iterator[None]:
    """Pieces come from plugins and from other people's folders, so any error is possible."""
    try:
        yield
    except Exception as error:
        log.debug("Could not show %s", what, exc_info=True)
        log.warning(
            "Left out %s: %s", what, error if isinstance(error, FlowbenchError) else repr(error)
        )
