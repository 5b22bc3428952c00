"""What the model makes of a prompt: probabilities, the lens, and its attention in the mean."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from flowbench.engine.batch import Batch
from flowbench.engine.branch import Branch, Prefill
from flowbench.engine.changes import Change
from flowbench.engine.decoder import Decoder, guarded
from flowbench.engine.devices import upload
from flowbench.engine.groups import Group
from flowbench.engine.layer_attention import LayerAttention
from flowbench.engine.passes import Pass
from flowbench.engine.precision import require_finite
from flowbench.engine.replay import Replayed, replay
from flowbench.engine.rows import Rows


@guarded
@torch.no_grad()
def logprobs(
    decoder: Decoder,
    prompt: Prefill,
    tokens: Sequence[int],
    edits: Sequence[Sequence[Change]],
    temperature: float = 1.0,
) -> Tensor:
    """[edits, tokens]: each token's log-probability given those before it."""
    outcomes = replay(decoder, prompt, tokens, edits)
    return _by_edit(outcomes, len(edits), lambda own: _of_tokens(decoder, own, tokens, temperature))


@guarded
@torch.no_grad()
def plain_logprobs(decoder: Decoder, prompt: Prefill, tokens: Sequence[int]) -> Tensor:
    """[tokens]: `logprobs` under no edit, and with no replay."""
    states = _plain_states(decoder, prompt, tokens)
    return require_finite(_of_tokens(decoder, states[None], tokens, 1)[0])


def _of_tokens(
    decoder: Decoder, states: Tensor, tokens: Sequence[int], temperature: float
) -> Tensor:
    """From [outcomes, tokens, hidden] to the tokens' log-probabilities."""
    rows = states.flatten(0, 1)
    targets = upload(np.tile(tokens, len(states))[:, None], rows.device)

    def of_chunk(chunk: slice) -> Tensor:
        logits = decoder.logits(rows[chunk])
        scores = (logits if temperature == 1 else logits / temperature).log_softmax(dim=-1)
        return scores.gather(1, targets[chunk].to(scores.device))

    return torch.cat(list(map(of_chunk, decoder.head_chunks(len(rows))))).view(len(states), -1)


def _plain_states(decoder: Decoder, prompt: Prefill, tokens: Sequence[int]) -> Tensor:
    """[tokens, hidden]. With no edit, each row is its own probe row, and the first is known."""
    if len(tokens) == 1:
        return prompt.final[None]
    feed = decoder.extended(prompt.feed, tokens[:-1])
    rows = Rows.of([feed], [range(len(prompt), len(feed))])
    [later] = Pass(Batch(decoder, [Branch(feed, prompt)], [len(prompt)]), rows).run()
    return torch.cat([prompt.final[None], later])


@guarded
@torch.no_grad()
def logit_differences(
    decoder: Decoder,
    prompt: Prefill,
    tokens: Sequence[int],
    edits: Sequence[Sequence[Change]],
    contrast: int,
) -> Tensor:
    """[edits]: the last token's logit less that of `contrast`, given the tokens before it."""

    def of_last_token(states: Tensor) -> Tensor:
        chunks = (decoder.logits(states[chunk, -1]) for chunk in decoder.head_chunks(len(states)))
        return torch.cat([logits[:, tokens[-1]] - logits[:, contrast] for logits in chunks])

    return _by_edit(replay(decoder, prompt, tokens, edits), len(edits), of_last_token)


def _by_edit(
    outcomes: Iterable[Replayed], n_edits: int, measure: Callable[[Tensor], Tensor]
) -> Tensor:
    """[edits, ...]. `measure` is taken once for each distinct outcome."""
    by_outcome: list[Tensor] = []
    outcome_of_edit = np.zeros(n_edits, dtype=int)
    for members, states in outcomes:
        for outcome, indices in enumerate(members, start=len(by_outcome)):
            outcome_of_edit[indices] = outcome
        by_outcome += measure(states).unbind()
    return require_finite(torch.stack(by_outcome).cpu())[outcome_of_edit]


@guarded
@torch.no_grad()
def predicting_states(
    decoder: Decoder, prompt: Prefill, tokens: Sequence[int], edit: Sequence[Change] | None
) -> Tensor:
    """[tokens, hidden]: the outputs that predict each token. `None` is no edit and no replay."""
    if edit is None:
        return require_finite(_plain_states(decoder, prompt, tokens))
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


@guarded
@torch.no_grad()
def mean_attention(decoder: Decoder, branch: Branch, rows: Group, keys: Group) -> Tensor:
    """[layers, rows, keys]: the prompt's weights, averaged over heads, in layers with the keys."""
    final = len(branch) - 1
    positions = np.array([*rows.positions[rows.positions < final], *[final] * rows.last])
    is_cross = len(keys.cross) > 0
    layers = [
        n for n, kind in enumerate(decoder.kinds) if kind.cross == is_cross and not kind.linear
    ]
    in_prompt = np.union1d(keys.positions, np.full(int(keys.last), final))
    columns = upload(keys.cross if is_cross else in_prompt, decoder.device)
    by_layer: dict[int, Tensor] = {}

    def read(attention: LayerAttention, start: int, of_layers: Sequence[int]) -> None:
        """`start` is the position of the attention's first row."""
        means = (
            torch.unflatten(attention.weights(run), 0, (len(of_layers), -1)).mean(dim=1)
            for run in attention.runs(positions - start)
        )
        picked = [mean.to(decoder.device).index_select(2, columns) for mean in means]
        by_layer.update(zip(of_layers, torch.cat(picked, dim=1), strict=True))

    def read_and_attend(attention: LayerAttention) -> Tensor:
        if attention.layer in layers:
            read(attention, start, [attention.layer])
        return attention.output()

    prompt = branch.prefill
    if prompt and prompt.queries and not branch.edit and positions[0] >= prompt.spans[-1].start:
        start = prompt.spans[-1].start  # the clean pass kept these rows' queries
        new_rows = Rows.of([branch.feed], [range(start, len(branch))])
        forward = Pass(Batch(decoder, [branch], [len(branch)]), new_rows)
        for together in _read_together(decoder, prompt, layers):
            queries = [prompt.queries[layer].query for layer in together]
            scale = prompt.queries[together[0]].scale
            read(forward.side_by_side(together, queries, scale), start, together)
    else:
        start = branch.block_start(min(branch.start, int(positions[0])))
        probes = [final] * branch.two_streams
        new_rows = Rows.of([branch.feed], [range(start, len(branch) - len(probes))], [probes])
        Pass(Batch(decoder, [branch], [start]), new_rows).run(read_and_attend)
    return require_finite(torch.stack([by_layer[layer] for layer in layers]))


def _read_together(decoder: Decoder, prompt: Prefill, layers: Sequence[int]) -> list[list[int]]:
    """Layers that share their masks. Copying their keys is quicker than taking each in turn."""
    alike = defaultdict(list)
    for layer in layers:
        query, scale = prompt.queries[layer]
        alike[decoder.kinds[layer], query.device, query.shape, scale].append(layer)
    n_keys = max(len(prompt), len(prompt.feed.streams[0]))
    fitting = decoder.budget.working * decoder.depth // (8 * n_keys * decoder.cache_bytes)
    most = max(1, fitting)
    return [own[n : n + most] for own in alike.values() for n in range(0, len(own), most)]
