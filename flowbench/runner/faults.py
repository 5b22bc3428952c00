"""What an error in a worker costs: one sample, another attempt, or the run."""

import logging
from typing import NamedTuple

from flowbench.engine.faults import is_fatal, is_out_of_memory
from flowbench.errors import FlowbenchError, UsageError

log = logging.getLogger("flowbench")


class Fault(NamedTuple):
    """An error without its traceback, whose frames would keep tensors alive."""

    reason: str
    is_out_of_memory: bool = False


def as_fault(error: Exception) -> Fault:
    """Raises if the error must stop the whole run."""
    if isinstance(error, UsageError):
        raise error
    if is_fatal(error):
        raise FlowbenchError(
            f"The GPU failed, and this process cannot use it again: {str(error).splitlines()[0]} "
            "The samples so far are kept, and the same command goes on from there."
        ) from error
    log.debug("A sample, or its batch, failed", exc_info=error)
    reason = str(error) if isinstance(error, FlowbenchError) else f"{type(error).__name__}: {error}"
    return Fault(reason or type(error).__name__, is_out_of_memory(error))


def as_own_fault(error: Exception) -> Fault:
    """For an error in the work on one sample. Raises one that is not that sample's alone."""
    if is_fatal(error) or is_out_of_memory(error):
        raise error
    return as_fault(error)
