"""Score one answer under many edits, computing only the rows and layers that each can change.

The definition takes one whole pass for each token, because the *last* row moves. Here the context
(prompt and answer, with no row last) and one probe row for each token run side by side. Edits that
have done the same so far are one set of rows, which forks where they first differ.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from flowbench.engine.batch import Batch, Owners
from flowbench.engine.branch import Branch, Prefill
from flowbench.engine.cache import SHORT, joined
from flowbench.engine.changes import Change
from flowbench.engine.decoder import Decoder
from flowbench.engine.devices import upload
from flowbench.engine.passes import Pass
from flowbench.engine.planning import working_bytes
from flowbench.engine.prefill import prefill
from flowbench.engine.rows import Rows

Signature = tuple[tuple[Hashable, ...], ...]
"""For each layer, a value that is equal for edits that do the same there."""


class Replayed(NamedTuple):
    edits: list[list[int]]
    """For each distinct outcome, the indices of the edits that have it."""
    states: Tensor
    """[outcomes, tokens, hidden]: the outputs of the rows that predict the tokens."""


def replay(
    decoder: Decoder, prompt: Prefill, tokens: Sequence[int], edits: Sequence[Sequence[Change]]
) -> Iterator[Replayed]:
    """The outcomes of all edits, in chunks that fit the memory budget."""
    context = with_answer(decoder, prompt, tokens[:-1])
    predicting = range(len(prompt) - 1, len(context))
    branches = [Branch(prompt.feed, context, edit) for edit in edits]

    by_rows: dict[tuple[int, bool], dict[Signature, list[int]]] = defaultdict(dict)
    for index, branch in enumerate(branches):
        which_rows = len(context), True
        if branch.first_changed is not None:
            which_rows = min(branch.start, len(context)), branch.two_streams
        by_rows[which_rows].setdefault(_signature(branch.edit, decoder.depth), []).append(index)

    for (start, two_streams), alike in by_rows.items():
        probes = predicting if two_streams else ()
        rows = Rows.of([context.feed], [range(start, len(context))], [probes])
        distinct = {signature: branches[indices[0]] for signature, indices in alike.items()}
        for signatures, states in _outcomes(decoder, distinct, rows, start):
            yield Replayed([alike[own] for own in signatures], states[:, -len(tokens) :])


def with_answer(decoder: Decoder, prompt: Prefill, tokens: Sequence[int]) -> Prefill:
    """The clean keys of the prompt and the tokens. A short question and they are one segment."""
    if not len(tokens):
        return prompt
    [context] = prefill(decoder, [Branch(decoder.extended(prompt.feed, tokens), prompt)])
    *prefix, question, answer = context.spans
    if prefix and question.n_rows <= SHORT:
        return replace(context, spans=(*prefix, joined([question, answer])))
    return context


def _signature(edit: Sequence[Change], depth: int) -> Signature:
    by_layer: list[list[Hashable]] = [[] for _ in range(depth)]
    for change in edit:
        for layer in change.layers:
            by_layer[layer].append(change.key(layer))
    return tuple(map(tuple, by_layer))


def _first_layer(signature: Signature) -> int:
    """The plain model counts as 0, so that it goes with the first edits and rounds as they do."""
    return next((layer for layer, keys in enumerate(signature) if keys), 0)


def _outcomes(
    decoder: Decoder, branches: dict[Signature, Branch], rows: Rows, start: int
) -> Iterator[tuple[list[Signature], Tensor]]:
    """The last layer's output for chunks of distinct edits, which all compute the same rows.

    The unedited rows go through each layer once. A chunk leaves them at its first edited layer.
    """
    signatures = sorted(branches, key=_first_layer)
    n_keys = start + len(rows)
    cost = max(working_bytes(decoder, branch, len(rows), n_keys) for branch in branches.values())
    size = decoder.branches_at_once(len(rows), cost)
    unedited, reached = rows.embeddings, 0
    for chunk in (signatures[first : first + size] for first in range(0, len(signatures), size)):
        forward = Pass(Batch(decoder, [branches[own] for own in chunk], [start]), rows)
        for layer in range(reached, _first_layer(chunk[0])):
            unedited = forward.layer(layer, unedited, owners=Owners([0], decoder.device))
        reached = _first_layer(chunk[0])
        order, states = _fork_through(forward, chunk, unedited, reached)
        yield [chunk[index] for index in order], states


def _fork_through(
    forward: Pass, signatures: Sequence[Signature], states: Tensor, first_layer: int
) -> tuple[list[int], Tensor]:
    """Run the layers from this one on. Returns the edits' order, and their outputs in it."""
    decoder = forward.batch.decoder
    members = [list(range(len(signatures)))]
    for layer in range(first_layer, decoder.depth):
        forks: dict[tuple[int, Hashable], list[int]] = defaultdict(list)
        for parent, together in enumerate(members):
            for edit in together:
                forks[parent, signatures[edit][layer]].append(edit)
        members = list(forks.values())
        if len(members) > len(states):
            states = states[upload([parent for parent, _ in forks], states.device)]
        representatives = Owners([together[0] for together in members], decoder.device)
        states = forward.layer(layer, states, owners=representatives)
    return [edit for [edit] in members], states
