"""A linear-attention layer's mixer: the gated delta rule, after a short convolution.

The stock kernels run one sequence. Probe rows branch off from any place in it and must not enter
the state, so the rule is written out here, in chunks. Each load checks it against the stock mixer.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, silu, softplus

CHUNK = 64
SCAN_COPIES = 12
"""A scan's working memory, as a multiple of its inputs in float32."""
PARTS = ("in_proj_qkv", "in_proj_z", "in_proj_b", "in_proj_a", "conv1d", "norm", "out_proj")


class Probes(NamedTuple):
    inputs: Tensor
    """[lanes, probes, width]"""
    after: Tensor
    """[lanes, probes]: how many of the sequence's rows each one follows."""


class _Steps(NamedTuple):
    """What the rule takes of each row, in float32. The axes start with [lanes, heads, rows]."""

    query: Tensor
    key: Tensor
    value: Tensor
    rate: Tensor
    log_decay: Tensor


class Mixer:
    """A row's *inputs* are its projections before the convolution. All are 0 if the row is."""

    def __init__(self, stock: Any) -> None:
        self.stock = stock
        self.history: int = stock.conv_kernel_size - 1
        """How many earlier rows the convolution reads."""
        self.width: int = stock.conv_dim + 2 * stock.num_v_heads
        self.state_shape: tuple[int, ...] = stock.num_v_heads, stock.head_k_dim, stock.head_v_dim

    @staticmethod
    def fits(module: Any) -> bool:
        return all(hasattr(module, part) for part in PARTS) and module.activation == "silu"

    @contextmanager
    def mixing_by(self, mix: Callable[[Tensor], Tensor]) -> Iterator[None]:
        """Meanwhile `mix` turns inputs [branches, rows, width] into the heads' outputs."""
        stock, owners_forward = self.stock, vars(self.stock).get("forward")

        def forward(hidden_states: Tensor, **_: Any) -> Any:
            parts = stock.in_proj_qkv, stock.in_proj_b, stock.in_proj_a
            heads = mix(torch.cat([part(hidden_states) for part in parts], dim=-1))
            gate = stock.in_proj_z(hidden_states).reshape(-1, stock.head_v_dim)
            gated = stock.norm(heads.reshape(gate.shape).to(gate.dtype), gate)
            return stock.out_proj(gated.view(*hidden_states.shape[:2], -1))

        stock.forward = forward
        try:
            yield
        finally:
            del stock.forward
            if owners_forward:  # accelerate sets its own
                stock.forward = owners_forward

    def scan(
        self, state: Tensor, sequence: Tensor, enters: Tensor, probes: Probes | None, *, ends: bool
    ) -> tuple[Tensor, Tensor]:
        """Run `sequence` [lanes, history + rows, width] on from `state` [lanes, *state_shape].

        Only rows that `enters` [lanes, rows] flags change the state. Gives the outputs [lanes,
        rows + probes, heads, width] and, if it `ends`, the final state.
        """
        n_rows = enters.shape[1]
        rows = self._steps([sequence[:, n : n + n_rows] for n in range(self.history + 1)])
        rate, log_decay = (gate * enters[:, None] for gate in rows[3:])
        if probes is None:
            probes = Probes(sequence[:, :0], enters.new_zeros((len(state), 0), dtype=torch.long))
        lanes = torch.arange(len(state), device=state.device)[:, None]
        earlier = [sequence[lanes, probes.after + n] for n in range(self.history)]
        own = self._steps([*earlier, probes.inputs])
        # A probe row's own step, worked into its query: it then only reads the state before it.
        overlap = own.rate[..., None] * (own.query * own.key).sum(dim=-1, keepdim=True)
        asking = (own.query - overlap * own.key) * own.log_decay.exp()[..., None]
        outputs, of_probes = [], overlap * own.value
        for first in range(0, max(n_rows, 1), CHUNK):
            chunk = slice(first, first + CHUNK)
            steps = _Steps(*(part[:, :, chunk] for part in (*rows[:3], rate, log_decay)))
            count, after = steps.rate.shape[2], probes.after - first
            ends_chunk = ends or chunk.stop < n_rows
            read, state = _chunk(state, steps, asking, after.clamp(0, count), ends=ends_chunk)
            is_here = (after <= count) & (after >= min(first, 1))
            of_probes = of_probes + read[:, :, count:] * is_here[:, None, :, None]
            outputs.append(read[:, :, :count])
        return torch.cat([*outputs, of_probes], dim=2).transpose(1, 2), state

    def _steps(self, window: list[Tensor]) -> _Steps:
        """From the inputs [lanes, rows, width] of each row's history, and then its own."""
        stock, n_heads = self.stock, self.stock.num_v_heads
        taps = stock.conv1d.weight[:, 0].float().T.contiguous()
        mixed = window[0][..., : stock.conv_dim] * taps[0]
        for inputs, tap in zip(window[1:], taps[1:], strict=True):
            mixed = torch.addcmul(mixed, inputs[..., : stock.conv_dim], tap)
        ends, value = silu(mixed).tensor_split([2 * stock.key_dim], dim=-1)
        ends = torch.unflatten(ends, -1, (2, stock.num_k_heads, stock.head_k_dim))
        ends = ends * (ends.square().sum(dim=-1, keepdim=True) + 1e-6).rsqrt()
        query, key = ends.permute(2, 0, 3, 1, 4).repeat_interleave(n_heads // ends.shape[3], dim=2)
        b, a = window[-1][..., stock.conv_dim :].float().tensor_split(2, dim=-1)
        log_decay = -stock.A_log.float().exp() * softplus(a + stock.dt_bias.float())
        value = torch.unflatten(value, -1, (n_heads, stock.head_v_dim)).transpose(1, 2)
        return _Steps(query * stock.head_k_dim**-0.5, key, value, b.sigmoid().mT, log_decay.mT)


def _chunk(
    state: Tensor, steps: _Steps, asking: Tensor, after: Tensor, *, ends: bool
) -> tuple[Tensor, Tensor]:
    """What the rows read, and then the `asking` queries, each `after` so many rows.

    The state after row t is `decay * state + key_t^T update_t`. The updates depend on each other
    through one triangular system (Yang et al., 2025).
    """
    (n_lanes, n_heads, count), key = steps.rate.shape, steps.key
    order = torch.arange(count, device=state.device)
    after = torch.cat([(order + 1).expand(n_lanes, -1), after], dim=1)[:, None]
    total = steps.log_decay.cumsum(dim=-1)
    total_at = pad(total, (1, 0)).gather(2, after.expand(-1, n_heads, -1))[..., None]
    decays = (total_at - total[:, :, None]).where(order < after[..., None], -torch.inf).exp()
    queries = torch.cat([steps.query, asking], dim=2)
    known, read = (torch.cat([key, queries], dim=2) @ state).tensor_split([count], dim=2)
    updates = steps.rate[..., None] * (steps.value - total.exp()[..., None] * known)
    if count > 1:
        system = steps.rate[..., None] * (key @ key.mT) * decays[:, :, :count]
        updates = torch.linalg.solve_triangular(system, updates, upper=False, unitriangular=True)
    read = total_at.exp() * read + (queries @ key.mT * decays) @ updates
    if ends and count:
        written = (key * decays[:, :, count - 1, :, None]).mT @ updates
        state = torch.addcmul(written, state, total[..., -1, None, None].exp())
    return read, state
