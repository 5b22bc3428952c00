"""What can be read from a prompt: probabilities, attention, hidden states and gradients."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from flowbench.engine import attention
from flowbench.engine.attention import Part
from flowbench.engine.batch import Batch
from flowbench.engine.context import Branch, Context
from flowbench.engine.decoder import Decoder
from flowbench.engine.edits import Edit, Group
from flowbench.engine.passes import Pass
from flowbench.engine.replay import replay
from flowbench.engine.rows import Rows


@torch.no_grad()
def logprobs(
    decoder: Decoder,
    prompt: Context,
    tokens: Sequence[int],
    edits: Sequence[Edit],
    temperature: float = 1.0,
) -> Tensor:
    """[edits, tokens]: each token's log-probability given those before it."""
    result = torch.empty(len(edits), len(tokens))
    for members, states in replay(decoder, prompt, tokens, edits):
        rows = states.flatten(0, 1)
        targets = torch.tensor(tokens).repeat(len(states))[:, None]
        found = []
        for chunk in decoder.head_chunks(len(rows)):
            logits = decoder.logits(rows[chunk])
            scores = (logits if temperature == 1 else logits / temperature).log_softmax(dim=-1)
            found.append(scores.gather(1, targets[chunk].to(scores.device)))
        for indices, values in zip(members, torch.cat(found).view(len(states), -1), strict=True):
            result[indices] = values.cpu()
    return result


@torch.no_grad()
def predicting_states(
    decoder: Decoder, prompt: Context, tokens: Sequence[int], edit: Edit
) -> Tensor:
    """[tokens, hidden]: the outputs that predict each token."""
    [(_, states)] = replay(decoder, prompt, tokens, [edit])
    return states[0]


@torch.no_grad()
def divergence(decoder: Decoder, first: Tensor, second: Tensor) -> Tensor:
    """[rows]: KL(first || second) between the distributions that two sets of states predict."""
    found = []
    for chunk in decoder.head_chunks(len(first)):
        p, q = (decoder.logits(states[chunk]).log_softmax(dim=-1) for states in (first, second))
        found.append((p.exp() * (p - q)).sum(dim=-1))
    return torch.cat(found)


@torch.no_grad()
def lens(decoder: Decoder, states: Tensor, tokens: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """For [rows, hidden]: the top token, its probability, and the probabilities of `tokens`."""
    found = []
    for chunk in decoder.head_chunks(len(states)):
        probabilities = decoder.logits(states[chunk]).softmax(dim=-1)
        top = probabilities.max(dim=-1)
        found.append((top.indices, top.values, probabilities[:, list(tokens)]))
    top_tokens, top_values, asked = (torch.cat(column) for column in zip(*found, strict=True))
    return top_tokens, top_values, asked


@torch.no_grad()
def hidden_states(decoder: Decoder, branch: Branch, positions: Sequence[int]) -> Iterator[Tensor]:
    """Each layer's output at the given prompt positions: [positions, hidden]."""
    one, start = _prompt_pass(decoder, branch, min(positions))
    for states in one.layers():
        yield states[0, [position - start for position in positions]]


@torch.no_grad()
def attention_weights(decoder: Decoder, branch: Branch, rows: Group, keys: Group) -> Tensor:
    """[layers, rows, keys], averaged over heads, for the layers that have those keys."""
    final = len(branch) - 1
    positions = [row for row in rows.positions.tolist() if row < final] + [final] * rows.last
    layers, columns = _key_columns(decoder, keys)
    context = branch.context
    found = []

    if context and context.queries and not branch.edit and positions[0] >= context.start:
        one = Pass(Batch(decoder, [branch], [final + 1]), Rows.of([branch.feed], [positions]))
        own = torch.tensor(positions) - context.start
        for layer in layers:
            cache = one.batch.cross.get(layer) or one.batch.inherited[0].layers[layer]
            query = context.queries[layer][:, :, own]
            part = Part(cache, one.biases(layer)[0].to(query.device))
            weights = attention.weights(query, [part], scale=1.0)
            found.append(weights[0].mean(dim=0)[:, columns].to(decoder.device))
        return torch.stack(found)

    one, start = _prompt_pass(decoder, branch, positions[0])
    own = torch.tensor(positions) - start

    def watch(layer: int, query: Tensor, parts: Sequence[Part], scale: float) -> Tensor:
        if layer in layers:
            asked = [Part(part.keys, part.bias[:, :, own]) for part in parts]
            weights = attention.weights(query[:, :, own], asked, scale)
            found.append(weights[0].mean(dim=0)[:, columns].to(decoder.device))
        return attention.attend(query, parts, scale)

    one.run(watch)
    return torch.stack(found)


def attention_gradients(decoder: Decoder, branch: Branch, token: int, keys: Group) -> Tensor:
    """[layers, heads, keys]: of a token's log-probability, by the last row's attention weights."""
    layers, columns = _key_columns(decoder, keys)
    nudges = []

    def nudge(layer: int, query: Tensor, parts: Sequence[Part], scale: float) -> Tensor:
        earlier = [Part(part.keys, part.bias[:, :, :-1]) for part in parts]
        last = [Part(part.keys, part.bias[:, :, -1:]) for part in parts]
        weights = attention.weights(query[:, :, -1:], last, scale)
        if layer in layers:
            nudges.append(torch.zeros_like(weights, requires_grad=True))
            weights = weights + nudges[-1]
        outputs = [attention.mix(weights, last)]
        if query.shape[2] > 1:
            with torch.no_grad():
                outputs.insert(0, attention.attend(query[:, :, :-1], earlier, scale))
        return torch.cat(outputs, dim=2)

    with torch.enable_grad():
        one, _ = _prompt_pass(decoder, branch, len(branch) - 1)
        logprob = decoder.logits(one.run(nudge)[0, -1:]).log_softmax(dim=-1)[0, token]
        gradients = torch.autograd.grad(logprob, nudges)
    return torch.stack([gradient[0, :, 0, columns].to(decoder.device) for gradient in gradients])


def _prompt_pass(decoder: Decoder, branch: Branch, first: int) -> tuple[Pass, int]:
    """A pass over the prompt from `first` or earlier, its final row last; and where it starts."""
    start = branch.block_start(min(branch.start, first))
    rows = Rows.of([branch.feed], [range(start, len(branch))], n_probes=1)
    return Pass(Batch(decoder, [branch], [start]), rows), start


def _key_columns(decoder: Decoder, keys: Group) -> tuple[list[int], Tensor]:
    """The layers that have the keys, and the keys' indices in them."""
    cross = len(keys.cross) > 0
    layers = [layer for layer, kind in enumerate(decoder.kinds) if kind.cross == cross]
    return layers, torch.from_numpy(keys.cross if cross else keys.positions)
