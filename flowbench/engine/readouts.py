"""What can be read from a prompt: probabilities, attention, hidden states and gradients."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flowbench.engine.attention import mix
from flowbench.engine.batch import Batch
from flowbench.engine.branch import Branch, Prefill
from flowbench.engine.decoder import Decoder, guarded
from flowbench.engine.devices import upload
from flowbench.engine.edits import Edit, Group
from flowbench.engine.passes import LayerAttention, Pass
from flowbench.engine.precision import require_finite
from flowbench.engine.replay import replay
from flowbench.engine.rows import Rows

WEIGHT_BYTES = 16
"""For each head, row and key: a float32 score, and its copies on the way through the softmax."""


@guarded
@torch.no_grad()
def logprobs(
    decoder: Decoder,
    prompt: Prefill,
    tokens: Sequence[int],
    edits: Sequence[Edit],
    temperature: float = 1.0,
) -> Tensor:
    """[edits, tokens]: each token's log-probability given those before it."""
    by_outcome: list[Tensor] = []
    outcome_of_edit = np.zeros(len(edits), dtype=int)
    for members, states in replay(decoder, prompt, tokens, edits):
        rows = states.flatten(0, 1)
        targets = upload(np.tile(tokens, len(states))[:, None], rows.device)
        picked = []
        for chunk in decoder.head_chunks(len(rows)):
            logits = decoder.logits(rows[chunk])
            scores = (logits if temperature == 1 else logits / temperature).log_softmax(dim=-1)
            picked.append(scores.gather(1, targets[chunk].to(scores.device)))
        for outcome, indices in enumerate(members, start=len(by_outcome)):
            outcome_of_edit[indices] = outcome
        by_outcome += torch.cat(picked).view(len(states), -1).unbind()
    return require_finite(torch.stack(by_outcome).cpu())[outcome_of_edit]


@guarded
@torch.no_grad()
def predicting_states(
    decoder: Decoder, prompt: Prefill, tokens: Sequence[int], edit: Edit
) -> Tensor:
    """[tokens, hidden]: the outputs that predict each token."""
    [(_, states)] = replay(decoder, prompt, tokens, [edit])
    return require_finite(states[0].clone())


@guarded
@torch.no_grad()
def divergence(decoder: Decoder, first: Tensor, second: Tensor) -> Tensor:
    """[rows]: KL(first || second) between the distributions that two sets of states predict."""
    sums = []
    for chunk in decoder.head_chunks(len(first)):
        p, q = (decoder.logits(states[chunk]).log_softmax(dim=-1) for states in (first, second))
        sums.append((p.exp() * (p - q)).sum(dim=-1))
    return require_finite(torch.cat(sums))


@guarded
@torch.no_grad()
def lens(decoder: Decoder, states: Tensor, tokens: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """For [rows, hidden]: the top token, its probability, and the probabilities of `tokens`."""
    by_chunk = []
    for chunk in decoder.head_chunks(len(states)):
        probabilities = decoder.logits(states[chunk]).softmax(dim=-1)
        top = probabilities.max(dim=-1)
        by_chunk.append((top.indices, top.values, probabilities[:, list(tokens)]))
    top_tokens, top_values, asked = (torch.cat(column) for column in zip(*by_chunk, strict=True))
    return top_tokens, require_finite(top_values), asked


def hidden_states(decoder: Decoder, branch: Branch, positions: Sequence[int]) -> Iterator[Tensor]:
    """Each layer's output at the given prompt positions: [positions, hidden]."""
    forward, start = _prompt_pass(decoder, branch, min(positions))

    @guarded
    @torch.no_grad()
    def run_layer(decoder: Decoder, layer: int, states: Tensor) -> Tensor:
        return require_finite(forward.layer(layer, states))

    states = forward.rows.embeddings
    for layer in range(decoder.depth):
        states = run_layer(decoder, layer, states)
        yield states[0, upload(np.subtract(positions, start), states.device)]


@guarded
@torch.no_grad()
def attention_weights(decoder: Decoder, branch: Branch, rows: Group, keys: Group) -> Tensor:
    """[layers, rows, keys], averaged over heads, for the layers that have those keys."""
    final = len(branch) - 1
    positions = np.array([*rows.positions[rows.positions < final], *[final] * rows.last])
    layers, columns = _key_columns(decoder, keys)
    by_layer = []

    def read(attention: LayerAttention, start: int) -> None:
        """`start` is the position of the attention's first row."""
        if attention.layer in layers:
            by_layer.append(_mean_weights(decoder, attention, positions - start, columns))

    prompt = branch.prefill
    if prompt and prompt.queries and not branch.edit and positions[0] >= prompt.spans[-1].start:
        start = prompt.spans[-1].start  # the clean pass kept these rows' queries
        new_rows = Rows.of([branch.feed], [range(start, len(branch))])
        forward = Pass(Batch(decoder, [branch], [len(branch)]), new_rows)
        for layer in layers:
            read(forward.attention(layer, *prompt.queries[layer]), start)
    else:
        forward, start = _prompt_pass(decoder, branch, int(positions[0]))

        def read_and_attend(attention: LayerAttention) -> Tensor:
            read(attention, start)
            return attention.output()

        forward.run(read_and_attend)
    return require_finite(torch.stack(by_layer))


@guarded
def attention_gradients(decoder: Decoder, branch: Branch, token: int, keys: Group) -> Tensor:
    """[layers, heads, keys]: of a token's log-probability, by the last row's attention weights."""
    layers, columns = _key_columns(decoder, keys)
    last_row = slice(-1, None)
    nudges = []

    def attend_with_nudge(attention: LayerAttention) -> Tensor:
        weights = attention.weights(last_row)
        if attention.layer in layers:
            nudges.append(torch.zeros_like(weights, requires_grad=True))
            weights = weights + nudges[-1]
        output = mix(weights, attention.segments(last_row))
        if attention.query.shape[2] == 1:
            return output
        with torch.no_grad():
            earlier = attention.output()[:, :-1]
        return torch.cat([earlier, output], dim=1)

    with torch.enable_grad():
        forward, _ = _prompt_pass(decoder, branch, len(branch) - 1)
        logits = decoder.logits(forward.run(attend_with_nudge)[0, -1:])
        gradients = torch.autograd.grad(logits.log_softmax(dim=-1)[0, token], nudges)
    by_layer = [gradient[:, 0].to(decoder.device)[:, columns] for gradient in gradients]
    return require_finite(torch.stack(by_layer))


def _mean_weights(
    decoder: Decoder, attention: LayerAttention, rows: NDArray[np.intp], columns: Tensor
) -> Tensor:
    """[rows, columns], averaged over heads. The rows rise, and go in runs that fit the budget."""
    n_keys = sum(stored.keys.shape[2] for _, stored in attention.keys)
    step = max(1, decoder.budget.working // (WEIGHT_BYTES * decoder.heads * n_keys))
    by_run = []
    while len(rows):
        count = rows.searchsorted(rows[0] + step)
        run, rows = rows[:count], rows[count:]
        weights = attention.weights(slice(int(run[0]), int(run[-1]) + 1)).mean(dim=0)
        if len(run) < len(weights):
            weights = weights[upload(run - run[0], weights.device)]
        by_run.append(weights.to(decoder.device).index_select(1, columns))
    return torch.cat(by_run) if len(by_run) > 1 else by_run[0]


def _prompt_pass(decoder: Decoder, branch: Branch, first: int) -> tuple[Pass, int]:
    """A pass over the prompt from `first` or earlier, its final row last; and where it starts."""
    start, final = branch.block_start(min(branch.start, first)), len(branch) - 1
    if branch.two_streams:
        rows = Rows.of([branch.feed], [range(start, final)], [[final]])
    else:
        rows = Rows.of([branch.feed], [range(start, final + 1)])
    return Pass(Batch(decoder, [branch], [start]), rows), start


def _key_columns(decoder: Decoder, keys: Group) -> tuple[list[int], Tensor]:
    """The layers that have the keys, and the keys' indices in them."""
    cross = len(keys.cross) > 0
    layers = [layer for layer, kind in enumerate(decoder.kinds) if kind.cross == cross]
    return layers, upload(keys.cross if cross else keys.positions, decoder.device)
