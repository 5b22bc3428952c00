"""Activation patching: one trace's values at many sites, put into another trace one at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray

from flowbench.engine.changes import Location
from flowbench.errors import UsageError
from flowbench.model.edits import At
from flowbench.model.reading import Readout
from flowbench.model.values import Values

if TYPE_CHECKING:
    from flowbench.model.trace import Trace


def patched(
    trace: Trace, source: Trace, sites: Sequence[At], tokens: Sequence[int], contrast: int
) -> NDArray[np.float32]:
    """As `Trace.patched`."""
    locations = dict(enumerate(_locations(trace, source, sites)))
    mirrored = _mirrored(trace, source, locations, len(tokens))
    direct = {index: at for index, at in locations.items() if index not in mirrored}
    differences = np.empty(len(locations), dtype=np.float32)
    for receiver, donor, chosen in ((trace, source, direct), (source, trace, mirrored)):
        for indices, covering in _in_chunks(donor, chosen, len(tokens)):
            values = donor.read(_on_any_prompt(covering), tokens)
            edits = [[_on_any_prompt(chosen[index]).set(values)] for index in indices]
            differences[indices] = receiver.logit_differences(edits, tokens, contrast)
    return differences


def attribution(
    trace: Trace, source: Trace, at: At, tokens: Sequence[int], contrast: int
) -> Values:
    """As `Trace.attribution`. Values of the source that exceed the budget wait on the host."""
    [location] = _locations(trace, source, [at])
    fit = _n_bytes(source, location, len(tokens)) <= source.model.decoder.budget.edited
    targets = {
        chunk.layers[0]: chunk.tensor[0] if fit else chunk.tensor[0].cpu()
        for chunk in source.scan(_on_any_prompt(location), tokens)
    }
    return Readout(trace, location, tokens, contrast).attribution(targets)


def _locations(trace: Trace, source: Trace, sites: Sequence[At]) -> list[Location]:
    trace.model.require_current(source)
    if (len(trace), trace.n_cross_keys) != (len(source), source.n_cross_keys):
        raise UsageError(
            f"Patching pairs two prompts row by row, so they need as many tokens and patches. "
            f"These have {len(trace)} and {len(source)} tokens."
        )
    if isinstance(sites, At) or not len(sites) or not all(isinstance(at, At) for at in sites):
        raise UsageError('The sites to patch are a list, such as [At("residual", "image", 3)].')
    if any(at.site == "weights" for at in sites):
        raise UsageError('Attention weights cannot be patched. Patch the site "head".')
    binder = trace.binder
    return [binder.location(at) for at in sites]


def _mirrored(
    trace: Trace, source: Trace, locations: Mapping[int, Location], n_tokens: int
) -> dict[int, Location]:
    """Turns round the patches that take in the whole picture, so that its rows are not computed.

    Once all rows up to some position hold the source's residual stream, they stay the source's,
    since they see no later row. The run is then the source's own, with the *later* rows patched
    from `trace`. This fails in layers after which the picture still enters by another way.
    """
    spans, feed = trace.scene.layout.spans, trace.prefill.feed
    if trace.model.decoder.side.bypasses_stream:
        return {}
    if not spans or not _differ_in_patches_alone(trace, source):
        return {}
    mirrored, picture_start = {}, spans[0].start
    for index, at in locations.items():
        first_layer, positions = min(at.layers), at.rows.positions
        if at.site != "residual" or first_layer <= max(feed.additions, default=-1):
            continue
        end = picture_start + int((positions >= picture_start).sum())
        is_leading = spans[-1].stop <= end < len(trace) and positions[-1] == end - 1
        if is_leading and not at.rows.answer and not at.rows.last:
            later = trace.rows(range(end, len(trace)), answer=n_tokens > 1, last=True)
            mirrored[index] = Location("residual", later, (first_layer,))
    return mirrored


def _differ_in_patches_alone(trace: Trace, source: Trace) -> bool:
    """Equal ids do not imply equal rotary positions: a wide and a tall grid may be equally long."""
    positions = trace.prefill.feed.positions, source.prefill.feed.positions
    same_tokens = trace.ids == source.ids and torch.equal(*positions)
    return same_tokens and not trace.edit and not source.edit


def _in_chunks(
    donor: Trace, locations: Mapping[int, Location], n_tokens: int
) -> Iterator[tuple[list[int], Location]]:
    """The indices of some locations, and one that covers them and whose values fit the budget."""
    room = donor.model.decoder.budget.edited
    indices: list[int] = []
    covering = None
    for index, at in sorted(locations.items(), key=lambda pair: (pair[1].site, pair[1].layers)):
        wider = alone = replace(at, heads=None)
        if covering is not None:
            layers = tuple(sorted({*covering.layers, *at.layers}))
            wider = Location(at.site, covering.rows | at.rows, layers)
            if at.site != covering.site or _n_bytes(donor, wider, n_tokens) > room:
                yield indices, covering
                indices, wider = [], alone
        indices.append(index)
        covering = wider
    if covering is not None:
        yield indices, covering


def _n_bytes(trace: Trace, at: Location, n_tokens: int) -> int:
    decoder = trace.model.decoder
    n_rows = len(at.rows.positions) + 2 * n_tokens
    width = max(decoder.hidden_size, decoder.heads * decoder.head_width)
    return len(at.layers) * n_rows * width * decoder.dtype.itemsize


def _on_any_prompt(at: Location) -> At:
    """The same positions in either trace, whose tokens may differ."""
    return At(at.site, replace(at.rows, prompt=None), at.layers, at.heads)
