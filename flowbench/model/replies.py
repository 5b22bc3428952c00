"""Replies: decoding many together, where each ends, and the choice among candidates."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from flowbench.engine.decoding import decode
from flowbench.engine.policies import Policy, greedy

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
    """A reply that is decoded from several traces in step. It ends as the first one's would."""

    traces: tuple[Trace, ...]
    policy: Policy

    @property
    def reply(self) -> Reply:
        return self.traces[0].model.replies([self])[0]


def traces_of(asker: Trace | JointReply) -> Sequence[Trace]:
    return asker.traces if isinstance(asker, JointReply) else [asker]


def compute_replies(askers: Sequence[Trace | JointReply]) -> list[Reply]:
    """Those that share a policy are decoded together."""
    replies: dict[int, Reply] = {}
    by_policy: dict[Policy, dict[int, Sequence[Trace]]] = defaultdict(dict)
    for index, asker in enumerate(askers):
        if isinstance(asker, JointReply):
            by_policy[asker.policy][index] = asker.traces
        elif asker.sample.candidates:
            replies[index] = _likeliest_candidate(asker)
        else:
            by_policy[greedy][index] = [asker]
    for policy, groups in by_policy.items():
        replies.update(zip(groups, _decode(list(groups.values()), policy), strict=True))
    return [replies[index] for index in range(len(askers))]


def _decode(groups: Sequence[Sequence[Trace]], policy: Policy) -> list[Reply]:
    leaders = [group[0] for group in groups]
    limits = [min(map(_room, group)) for group in groups]

    def ended(index: int, tokens: list[int]) -> bool:
        return len(tokens) >= limits[index] or _is_closed(leaders[index], tokens)

    branches = [[trace.branch for trace in group] for group in groups]
    tokens = decode(leaders[0].model.decoder, branches, policy, ended, max(limits))
    return list(map(_reply, leaders, tokens))


def _room(trace: Trace) -> int:
    wanted = trace.sample.max_new_tokens or MAX_NEW_TOKENS
    return min(wanted, trace.model.prompter.limit - len(trace))


def _is_closed(trace: Trace, tokens: list[int]) -> bool:
    """Whether the model has ended the reply, with a closing token or one of the sample's stops."""
    model, stops = trace.model, trace.sample.stop
    if tokens[-1] in model.stop_tokens:
        return True
    return bool(stops) and _before_stops(text := model.spell(tokens), stops) != text


def _reply(trace: Trace, tokens: list[int]) -> Reply:
    """Without the token or the text that closed it."""
    model, stops, cut_off = trace.model, trace.sample.stop, not _is_closed(trace, tokens)
    tokens = tokens[:-1] if tokens[-1] in model.stop_tokens else tokens
    text = _before_stops(model.spell(tokens), stops)
    while stops and tokens and model.spell(tokens[:-1]).startswith(text):
        tokens = tokens[:-1]
    return Reply(text.strip(), tuple(tokens), cut_off)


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
        scores = np.array([trace.logprobs(tokens).sum() for tokens in spelt]) / lengths
    best = int(scores.argmax())
    return Reply(candidates[best], tuple(spelt[best]))
