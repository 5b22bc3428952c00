"""Score one answer under many edits, computing only the rows and layers that each can change.

The definition takes one whole pass for each token, because the *last* row moves. Here the context
(prompt and answer, with no row last) and one probe row for each token run side by side. Edits that
have made the same cuts so far are one set of rows, which forks where they first differ.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from flowbench.engine.batch import Batch
from flowbench.engine.branch import Branch, Prefill
from flowbench.engine.cache import SHORT, joined
from flowbench.engine.cuts import acting_layers
from flowbench.engine.decoder import Decoder
from flowbench.engine.devices import upload
from flowbench.engine.edits import Cut, Edit
from flowbench.engine.passes import Pass
from flowbench.engine.planning import working_bytes
from flowbench.engine.prefill import prefill
from flowbench.engine.rows import Rows


class Replayed(NamedTuple):
    edits: list[list[int]]
    """For each distinct outcome, the indices of the edits that have it."""
    states: Tensor
    """[outcomes, tokens, hidden]: the outputs of the rows that predict the tokens."""


def replay(
    decoder: Decoder, prompt: Prefill, tokens: Sequence[int], edits: Sequence[Edit]
) -> Iterator[Replayed]:
    """The outcomes of all edits, in chunks that fit the memory budget."""
    context = _with_answer(decoder, prompt, tokens[:-1])
    predicting = range(len(prompt) - 1, len(context))
    branches = [Branch(prompt.feed, context, _acting(edit, decoder)) for edit in edits]

    by_rows: dict[tuple[int, bool], list[int]] = defaultdict(list)
    for index, branch in enumerate(branches):
        if branch.first_changed is None:
            by_rows[len(context), True].append(index)
        else:
            by_rows[min(branch.start, len(context)), branch.two_streams].append(index)

    for (start, two_streams), indices in by_rows.items():
        probes = predicting if two_streams else ()
        rows = Rows.of([context.feed], [range(start, len(context))], [probes])
        n_keys = len(context) + len(probes)
        cost = max(working_bytes(decoder, branches[i], len(rows), n_keys) for i in indices)
        for chunk in _chunks(decoder, branches, indices, decoder.branches_at_once(len(rows), cost)):
            forward = Pass(Batch(decoder, [branches[index] for index in chunk], [start]), rows)
            states, members = _fork_through(forward, [branches[index].edit for index in chunk])
            outcomes = [[chunk[member] for member in outcome] for outcome in members]
            yield Replayed(outcomes, states[:, -len(tokens) :])


def _with_answer(decoder: Decoder, prompt: Prefill, tokens: Sequence[int]) -> Prefill:
    """The clean keys of the prompt and the tokens. A short question and they are one segment."""
    if not len(tokens):
        return prompt
    [context] = prefill(decoder, [Branch(prompt.feed.followed_by(decoder.embed(tokens)), prompt)])
    *prefix, question, answer = context.spans
    if prefix and question.n_rows <= SHORT:
        return replace(context, spans=(*prefix, joined([question, answer])))
    return context


def _acting(edit: Edit, decoder: Decoder) -> Edit:
    """The edit's cuts, each with just the layers in which it removes something."""
    cuts = (replace(cut, layers=set(acting_layers(cut, decoder))) for cut in edit)
    return [cut for cut in cuts if cut.layers]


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


def _fork_through(forward: Pass, edits: Sequence[Edit]) -> tuple[Tensor, list[list[int]]]:
    """The last layer's output for each distinct outcome, and the edits that have it."""
    decoder = forward.batch.decoder
    signatures = [_signatures(edit, decoder.depth) for edit in edits]
    members = [list(range(len(edits)))]
    states = forward.rows.embeddings
    for layer in range(decoder.depth):
        forks: dict[tuple[int, Hashable], list[int]] = defaultdict(list)
        for parent, together in enumerate(members):
            for edit in together:
                forks[parent, signatures[edit][layer]].append(edit)
        members = list(forks.values())
        if len(members) > len(states):
            states = states[upload([parent for parent, _ in forks], states.device)]
        representatives = upload([together[0] for together in members], decoder.device)
        states = forward.layer(layer, states, cuts_of=representatives)
    return states, members
