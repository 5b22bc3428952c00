"""The states of a batch's linear-attention layers, under its cuts.

Under a cut, a target row gets what the mixer gives when the source rows' inputs are 0. So a branch
runs the layer once for each set of rows that some row of it must not see. Each run is a *lane*.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from flowbench.engine.branch import Branch
from flowbench.engine.cache import Slab, Span
from flowbench.engine.changes import Hiding
from flowbench.engine.decoder import Decoder
from flowbench.engine.delta_rule import SCAN_COPIES, Probes
from flowbench.engine.devices import upload
from flowbench.engine.rows import PADDING, Places

Flags = NDArray[np.bool_]


class _Views(NamedTuple):
    """One branch's lanes in one layer."""

    zeroed: Flags
    """[lanes, prompt + 1]: whose inputs are 0. The last flag is for the answer's rows."""
    of_slot: NDArray[np.intp]
    """The lane that each row reads, by its place in `Group.slots`."""


_PLAIN = _Views(np.zeros((1, 1), dtype=bool), np.zeros(2, dtype=np.intp))


class _Lanes(NamedTuple):
    """All lanes of a pass through one layer, an entry's one after another."""

    counts: list[int]
    """By entry."""
    zeroed: list[Flags]
    entries: Tensor
    """[lanes]"""
    kept: Tensor
    """[lanes, context rows, 1]: whether the row's inputs stay."""
    enters: Tensor
    """[lanes, context rows]: whether it is no padding."""
    of_row: Tensor
    """[entries, rows]"""


class _Carried(NamedTuple):
    """What decoding keeps of a layer from step to step."""

    state: Tensor
    history: Tensor
    counts: list[int]


class Recurrence:
    """A batch that `carries` keeps its states for further passes. Any other stores its inputs."""

    def __init__(
        self,
        decoder: Decoder,
        branches: Sequence[Branch],
        inherited: Sequence[Sequence[Span]],
        tail: Slab,
        *,
        carries: bool,
    ) -> None:
        self._decoder, self._inherited, self._tail = decoder, inherited, tail
        self._cuts = [[cut for cut in b.edit if isinstance(cut, Hiding)] for b in branches]
        self._carried: dict[int, _Carried] | None = {} if carries else None
        self._views: dict[Hashable, _Views] = {}
        self._latest: tuple[Hashable, _Lanes | None] = None, None

    def mix(
        self, layer: int, rows: Places, owners: Sequence[int], store: bool, inputs: Tensor
    ) -> Tensor:
        """From the rows' inputs [entries, rows, width] to the heads' outputs."""
        mixer, n_context = self._decoder.mixers[layer], len(rows) - rows.n_probes
        lanes = self._lanes(layer, rows, owners, inputs.device)
        by_lane = inputs[lanes.entries]
        if self._carried and layer in self._carried:
            state, history, _ = self._carried[layer]
            after = lanes.entries.new_zeros(len(state), rows.n_probes)
            enters, n_again = lanes.enters, 0
        else:
            state, history, enters, after = self._inherit(layer, rows, owners, lanes, inputs)
            n_again = history.shape[1] - mixer.history
        sequence = torch.cat([history, by_lane[:, :n_context] * lanes.kept], dim=1)
        probes = Probes(by_lane[:, n_context:], after)
        outputs, state = mixer.scan(state, sequence, enters, probes, ends=store)
        if store and self._carried is not None:
            final = n_again + lanes.enters.sum(dim=1, keepdim=True)
            index = final + torch.arange(mixer.history, device=inputs.device)
            history = sequence[torch.arange(len(state), device=inputs.device)[:, None], index]
            self._carried[layer] = _Carried(state, history, lanes.counts)
        elif store:
            self._tail.inputs[layer] = inputs
            if not any(self._inherited) and not any(self._cuts):
                self._tail.states[layer] = state
                self._tail.states_after = (rows.host_at != PADDING).sum(axis=1).tolist()
        return outputs[lanes.of_row, torch.arange(len(rows), device=inputs.device) + n_again]

    def reorder(self, entries: Sequence[int]) -> None:
        """Give each entry the states of this earlier one."""
        for layer, (state, history, counts) in (self._carried or {}).items():
            firsts = np.cumsum([0, *counts])
            lanes = np.concatenate([np.arange(firsts[n], firsts[n + 1]) for n in entries])
            index, counts = upload(lanes, state.device), [counts[n] for n in entries]
            assert self._carried is not None
            self._carried[layer] = _Carried(state[index], history[index], counts)

    def _lanes(
        self, layer: int, rows: Places, owners: Sequence[int], device: torch.device
    ) -> _Lanes:
        acting = [tuple(cut for cut in self._cuts[b] if layer in cut.layers) for b in owners]
        request = rows, tuple(owners), tuple(acting), device
        if request == self._latest[0] and self._latest[1]:
            return self._latest[1]
        n_context = len(rows) - rows.n_probes
        at = np.broadcast_to(rows.host_at, (len(owners), len(rows)))
        counts, zeroed, kept, of_row = list[int](), list[Flags](), [], []
        for branch, cuts, positions in zip(owners, acting, at, strict=True):
            length = cuts[0].source.length if cuts else 0
            slots = np.minimum(positions, length)
            slots[n_context:] = length + 1
            if cuts and (branch, cuts) not in self._views:
                to_come = [length, length + 1] * (self._carried is not None)
                self._views[branch, cuts] = _views(cuts, np.union1d(slots, to_come).astype(int))
            views = self._views[branch, cuts] if cuts else _PLAIN
            of_row.append(len(zeroed) + views.of_slot[slots])
            kept.append(~views.zeroed[:, slots[:n_context]])
            counts.append(len(views.zeroed))
            zeroed.extend(views.zeroed)
        entries = np.repeat(np.arange(len(owners)), counts)
        tables = entries, np.vstack(kept)[..., None], at[entries, :n_context] != PADDING, of_row
        lanes = _Lanes(counts, zeroed, *(upload(table, device) for table in tables))
        self._latest = request, lanes
        return lanes

    def _inherit(
        self, layer: int, rows: Places, owners: Sequence[int], lanes: _Lanes, like: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each lane's state, the inputs of its last inherited rows, which rows enter, and how many
        each probe row follows. Rows that come after some probe row's place are scanned again."""
        heirs = np.repeat(owners, lanes.counts) % len(self._inherited)
        starts = np.array([spans[-1].stop if spans else 0 for spans in self._inherited])[heirs]
        at = np.broadcast_to(rows.host_at, (len(owners), len(rows)))
        after = np.repeat(at[:, len(rows) - rows.n_probes :], lanes.counts, 0) - starts[:, None]
        n_again = -int(after.min(initial=0))
        numbers: dict[Hashable, int] = {}
        origins, of_lane = list[tuple[Sequence[Span], Flags]](), []
        for heir, start, zeroed in zip(heirs, starts, lanes.zeroed, strict=True):
            spans, hidden = self._inherited[heir], zeroed.take(np.arange(start), mode="clip")
            of_lane.append(numbers.setdefault((*spans, hidden.tobytes()), len(origins)))
            if of_lane[-1] == len(origins):
                origins.append((spans, hidden))
        states, histories = self._scan_inherited(layer, origins, n_again, like)
        index = upload(of_lane, like.device)
        again = upload(np.arange(-n_again, 0) + starts[:, None] >= 0, like.device)
        enters = torch.cat([again, lanes.enters], dim=1)
        return states[index], histories[index], enters, upload(after + n_again, like.device)

    def _scan_inherited(
        self,
        layer: int,
        origins: Sequence[tuple[Sequence[Span], Flags]],
        n_again: int,
        like: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """For spans with some rows hidden: the state before their last rows, and those inputs."""
        mixer = self._decoder.mixers[layer]
        n_last, longest = mixer.history + n_again, max(len(hidden) for _, hidden in origins)
        row_bytes = 4 * SCAN_COPIES * mixer.width
        step = max(1, self._decoder.budget.working // (row_bytes * (longest + n_last)))
        all_states, histories = [], []
        for first in range(0, len(origins), step):
            states, sequences = [], []
            for spans, hidden in origins[first : first + step]:
                stop = max(len(hidden) - n_again, 0)
                state, known = _known_state(layer, spans, hidden, stop)
                zeros = like.new_zeros(mixer.state_shape, dtype=torch.float32)
                states.append(zeros if state is None else state)
                inputs = _inputs(layer, spans, hidden, known - n_last, like)
                sequences.append(inputs[n_again : n_last + stop - known])
                histories.append(inputs[len(inputs) - n_last :])
            counts = np.array([[len(sequence) - mixer.history] for sequence in sequences])
            state = torch.stack(states)
            if counts.any():
                enters = upload(np.arange(counts.max()) < counts, like.device)
                padded = pad_sequence(sequences, batch_first=True)
                _, state = mixer.scan(state, padded, enters, None, ends=True)
            all_states.append(state)
        return torch.cat(all_states), torch.stack(histories)


def _views(cuts: Sequence[Hiding], slots: NDArray[np.intp]) -> _Views:
    """For the rows in these slots. A cut leaves alone a row that is its own source."""
    sources = np.array([cut.source.row_slots for cut in cuts])
    is_cut = np.array([cut.target.row_slots for cut in cuts]) & ~sources
    by_cuts, of_row = np.unique(is_cut[:, slots].T, axis=0, return_inverse=True)
    zeroed, lanes = np.unique(by_cuts @ sources[:, :-1], axis=0, return_inverse=True)
    of_slot = np.zeros(sources.shape[1], dtype=np.intp)
    of_slot[slots] = lanes[of_row]
    return _Views(zeroed, of_slot)


def _known_state(
    layer: int, spans: Sequence[Span], hidden: Flags, stop: int
) -> tuple[Tensor | None, int]:
    """The state that the first span's pass left, if it serves, and how many rows it has seen."""
    if spans and layer in (slab := spans[0].slab).states:
        known = slab.states_after[spans[0].slot]
        if known == spans[0].stop <= stop and not hidden[:known].any():
            return slab.states[layer][spans[0].slot], known
    return None, 0


def _inputs(layer: int, spans: Sequence[Span], hidden: Flags, first: int, like: Tensor) -> Tensor:
    """[rows, width]: from the row `first` on. Hidden rows are 0, as are those before the prompt."""
    parts = [
        span.slab.inputs[layer][span.slot, max(first - span.start, 0) : span.n_rows]
        for span in spans
    ]
    inputs = torch.cat([like.new_zeros(0, like.shape[2]), *parts])
    if (own := hidden[max(first, 0) :]).any():
        inputs = inputs * upload(~own[:, None], like.device)
    return pad(inputs, (0, 0, max(-first, 0), 0))
