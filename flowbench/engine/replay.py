"""Score one answer under many edits, computing only the rows and layers that each can change.

The definition takes one whole pass for each token, because the *last* row moves. Here the context
(prompt and answer, with no row last) and one probe row for each token run side by side. Edits that
have made the same cuts so far are one set of rows, which forks where they first differ.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from flowbench.engine.batch import Batch
from flowbench.engine.clean import clean_pass
from flowbench.engine.context import Branch, Context, extended
from flowbench.engine.cuts import acts
from flowbench.engine.decoder import Decoder
from flowbench.engine.edits import Cut, Edit
from flowbench.engine.passes import Pass
from flowbench.engine.rows import Rows


class Replayed(NamedTuple):
    edits: list[list[int]]
    """For each distinct outcome, the indices of the edits that have it."""
    states: Tensor
    """[outcomes, tokens, hidden]: the outputs of the rows that predict the tokens."""


@torch.no_grad()
def replay(
    decoder: Decoder, prompt: Context, tokens: Sequence[int], edits: Sequence[Edit]
) -> Iterator[Replayed]:
    """The outcomes of all edits, in chunks that fit the memory budget."""
    feed, context = extended(prompt.feed, decoder.embed(tokens[:-1])), prompt
    if len(tokens) > 1:
        [context] = clean_pass(decoder, [Branch(feed, prompt)])
    predicting = range(len(prompt) - 1, len(context))
    branches = [Branch(prompt.feed, context, _acting(edit, decoder)) for edit in edits]

    groups: dict[tuple[int, bool], list[int]] = defaultdict(list)
    for index, branch in enumerate(branches):
        if branch.first_changed is None:
            groups[len(context), True].append(index)
        else:
            groups[min(branch.start, len(context)), branch.two_streams].append(index)

    for (start, two_streams), indices in groups.items():
        probes = predicting if two_streams else ()
        rows = Rows.of([feed], [[*range(start, len(context)), *probes]], len(probes))
        n_rows = rows.embeddings.shape[1]
        cost = n_rows * (decoder.row_bytes + 12 * (len(context) + len(probes)))
        for chunk in _chunks(decoder, branches, indices, decoder.fitting(n_rows, cost)):
            batch = Batch(decoder, [branches[index] for index in chunk], [start] * len(chunk))
            states, members = _fork_through(Pass(batch, rows), [branches[i].edit for i in chunk])
            found = [[chunk[member] for member in outcome] for outcome in members]
            yield Replayed(found, states[:, -len(tokens) :])


def _acting(edit: Edit, decoder: Decoder) -> Edit:
    """The edit's cuts, each with just the layers in which it removes something."""
    layers = [{i for i in range(decoder.depth) if acts(cut, i, decoder)} for cut in edit]
    return [replace(cut, layers=own) for cut, own in zip(edit, layers, strict=True) if own]


def _chunks(
    decoder: Decoder, branches: Sequence[Branch], indices: list[int], size: int
) -> Iterator[list[int]]:
    """Edits that fork in the same layer stay together, and equal ones are never parted."""
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for index in indices:
        alike[tuple(_signatures(branches[index].edit, decoder.depth))].append(index)

    def first_layer(group: list[int]) -> int:
        return min((min(cut.layers or ()) for cut in branches[group[0]].edit), default=0)

    groups = sorted(alike.values(), key=first_layer)
    for first in range(0, len(groups), size):
        yield [index for group in groups[first : first + size] for index in group]


def _signatures(edit: Edit, depth: int) -> list[Hashable]:
    """For each layer, a value that is equal for edits that cut the same there."""

    def name(cut: Cut) -> Hashable:
        heads = None if cut.heads is None else frozenset(cut.heads)
        return cut.source.slots.tobytes(), cut.target.slots.tobytes(), heads

    named = [(name(cut), cut.layers or ()) for cut in edit]
    return [frozenset(key for key, layers in named if layer in layers) for layer in range(depth)]


def _fork_through(one: Pass, edits: Sequence[Edit]) -> tuple[Tensor, list[list[int]]]:
    """The last layer's output for each distinct outcome, and the edits that have it."""
    decoder = one.batch.decoder
    signatures = [_signatures(edit, decoder.depth) for edit in edits]
    members = [list(range(len(edits)))]
    steps = []  # planned ahead, so that the loop over layers never waits for the device
    for layer in range(decoder.depth):
        forks: dict[tuple[int, Hashable], list[int]] = defaultdict(list)
        for parent, together in enumerate(members):
            for edit in together:
                forks[parent, signatures[edit][layer]].append(edit)
        members = list(forks.values())
        indices = [[parent for parent, _ in forks], [together[0] for together in members]]
        steps.append(torch.tensor(indices, device=decoder.device))

    states = one.rows.embeddings
    for layer, (parents, speakers) in enumerate(steps):
        if len(parents) > len(states):
            states = states[parents.to(states.device)]
        states = one.layer(layer, states, which=speakers)
        one.keys.clear()
    return states, members
