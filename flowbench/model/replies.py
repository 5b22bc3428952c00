"""Replies: decoding many together, where each ends, and the choice among candidates."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from flowbench.engine.decoding import Request, decode
from flowbench.engine.policies import Policy
from flowbench.engine.search import BeamSearch, Ending, Search, Tokens

if TYPE_CHECKING:
    from flowbench.model.trace import Trace

MAX_NEW_TOKENS = 32
"""For a sample that sets no limit."""


@dataclass(frozen=True)
class Reply:
    """What the model answered."""

    text: str
    tokens: tuple[int, ...]
    """Without the closing token."""
    cut_off: bool = field(default=False, compare=False)
    """Whether the token limit ended it before the model did."""


@dataclass(frozen=True, eq=False)
class JointReply:
    """A reply that is yet to be decoded, from one trace or from several in step.

    It ends as the first one's would.
    """

    traces: tuple[Trace, ...]
    policy: Policy
    search: Callable[[Ending], Search] | None = None
    """Makes the search, if it is not the one that the sample's `decoding` asks for."""

    @property
    def reply(self) -> Reply:
        return self.traces[0].model.replies([self])[0]


def traces_of(asker: Trace | JointReply) -> Sequence[Trace]:
    return asker.traces if isinstance(asker, JointReply) else [asker]


def compute_replies(askers: Sequence[Trace | JointReply]) -> list[Reply]:
    """All that are not a choice among candidates are decoded together."""
    requests = {
        asker: _request(asker)
        for asker in askers
        if isinstance(asker, JointReply) or not asker.sample.candidates
    }
    if requests:
        decode(traces_of(askers[0])[0].model.decoder, list(requests.values()))
    return [
        _reply(traces_of(asker)[0], requests[asker].search.result or ())
        if asker in requests
        else _likeliest_candidate(traces_of(asker)[0])
        for asker in askers
    ]


def _request(asker: Trace | JointReply) -> Request:
    if not isinstance(asker, JointReply):
        asker = JointReply((asker,), Policy(asker.sample.decoding))
    leader, decoding = asker.traces[0], asker.policy.decoding
    limit, model = min(map(_room, asker.traces)), leader.model
    ending = Ending(limit, partial(_is_closed, leader), len(model.stop_tokens))
    if asker.search:
        search = asker.search(ending)
    elif decoding.num_beams > 1:
        search = BeamSearch(ending, decoding.num_beams, decoding.length_penalty)
    else:
        search = Search(ending)
    held = np.unique(leader.ids if decoding.repetition_penalty != 1 else leader.ids[:1])
    seed = leader.random(f"decoding {decoding.seed}").integers(2**62) if decoding.temperature else 0
    branches = [trace.branch for trace in asker.traces]
    writable = held[held < model.decoder.head.out_features]
    return Request(branches, asker.policy, search, writable, int(seed))


def _room(trace: Trace) -> int:
    wanted = trace.sample.max_new_tokens or MAX_NEW_TOKENS
    return min(wanted, trace.model.prompter.limit - len(trace))


def _is_closed(trace: Trace, tokens: Tokens) -> bool:
    """Whether the model has ended the reply, with a closing token or one of the sample's stops."""
    model, stops = trace.model, trace.sample.stop
    if tokens and tokens[-1] in model.stop_tokens:
        return True
    return bool(stops) and _before_stops(text := model.spell(tokens), stops) != text


def _reply(trace: Trace, tokens: Tokens) -> Reply:
    """Without the token or the text that closed it."""
    model, stops, cut_off = trace.model, trace.sample.stop, not _is_closed(trace, tokens)
    tokens = tokens[:-1] if tokens and tokens[-1] in model.stop_tokens else tokens
    said = _before_stops(model.spell(tokens), stops) if stops else ""
    while stops and tokens and model.spell(tokens[:-1]).startswith(said):
        tokens = tokens[:-1]
    text = _before_stops(model.prompter.reasoning.spelt(trace.text, tokens, model.spell), stops)
    return Reply(text.strip(), tokens, cut_off)


def _before_stops(text: str, stops: Collection[str]) -> str:
    for stop in stops:
        text = text.partition(stop)[0]
    return text


def _likeliest_candidate(trace: Trace) -> Reply:
    candidates = trace.sample.candidates
    spelt = [trace.tokens_of(candidate) for candidate in candidates]
    if all(len(tokens) == 1 for tokens in spelt):
        scores = trace.next_logits()[[tokens[0] for tokens in spelt]]
    else:
        lengths = [len(tokens) if trace.sample.rank_by_mean else 1 for tokens in spelt]
        scores = np.array([trace.loglikelihood(tokens) for tokens in spelt]) / lengths
    best = int(scores.argmax())
    return Reply(candidates[best], tuple(spelt[best]))
