"""`--under METHOD`: the trace that a probe gets in place of the plain model's."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from flowbench.errors import NotApplicable, UsageError
from flowbench.host.probe import Probe
from flowbench.model.trace import Trace


class Subject(NamedTuple):
    """One sample's pass, through the model that is being probed."""

    trace: Trace
    unfit: str | None = None
    """Why the method could not change this sample, which is then answered but not probed."""


def apply_method(method: Probe, plain: Trace) -> Subject:
    try:
        with plain.model.clock("method"):
            changed = method.run(plain).answer
        if changed is None:
            raise NotApplicable("It gave no answer of its own.")
    except NotApplicable as reason:
        return Subject(plain, f"{method.name} leaves this sample as it is. {reason}")
    if not isinstance(changed, Trace):
        raise UsageError(
            f"Nothing can be probed under {method.name}: its answer is not one trace of the model "
            f"but a {type(changed).__name__}, as when a method changes how the reply is decoded."
        )
    asked = replace(changed.sample, decoding=plain.sample.decoding)
    if (asked, changed.ids) != (plain.sample, plain.ids):
        raise UsageError(
            f"Nothing can be probed under {method.name}: it answers another prompt, to which the "
            "sample's patches, boxes and question do not apply."
        )
    return Subject(changed)


@contextmanager
def without_plain_passes(probe: Probe, method: Probe | None, trace: Trace) -> Iterator[None]:
    """While the probe runs, refuse the calls that would give it a pass without the method."""
    if method is None:
        yield
        return

    reason = (
        f"It asks the model again, on another prompt or picture, where {method.name} would not be "
        "applied."
    )
    try:
        with trace.model.refusing_samples(reason):
            yield
    except UsageError as error:
        raise UsageError(f"{probe.name} cannot run under {method.name}. {error}") from None
