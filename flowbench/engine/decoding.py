"""The decoding loop, for any policy and search, under any edit. It waits once a token."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flowbench.engine.branch import Branch
from flowbench.engine.decoder import Decoder, guarded
from flowbench.engine.devices import to_numpy, upload
from flowbench.engine.planning import Growth, most_seats, plan
from flowbench.engine.policies import History, Policy
from flowbench.engine.precision import Overflow, require_finite
from flowbench.engine.prefill import settled
from flowbench.engine.search import Offers, Search, Tokens
from flowbench.engine.stream import ANY, Stream
from flowbench.errors import UsageError


@dataclass(frozen=True, eq=False)
class Request:
    """One reply, from one or more branches, which all get the tokens that are chosen."""

    branches: Sequence[Branch]
    policy: Policy
    search: Search
    prompt_tokens: NDArray[np.int64]
    """Those that a repetition penalty lowers."""
    seed: int

    @property
    def kind(self) -> tuple[object, ...]:
        """Requests of one kind can share a batch."""
        search = self.search
        shape = search.n_beams, search.n_offers, search.n_ahead
        return self.policy, type(search), shape, not search.beams[0]

    @property
    def rows(self) -> list[Tokens]:
        """The beams, with repeats of the first in any rows that they leave free."""
        beams = self.search.beams
        return beams + beams[:1] * (self.search.n_beams - len(beams))


def decode(decoder: Decoder, requests: Sequence[Request]) -> None:
    """Go on until each request's search has its result."""
    requests = _with_shared_prompts(decoder, requests)
    while requests := [request for request in requests if request.search.result is None]:
        by_kind = defaultdict(list)
        for request in requests:
            by_kind[request.kind].append(request)
        for alike in by_kind.values():
            growth = _growth(alike)
            for indices in plan(decoder, [request.branches for request in alike], growth):
                _decode_batch(decoder, [alike[index] for index in indices], growth)


@guarded
@torch.no_grad()
def next_logits(decoder: Decoder, branch: Branch) -> Tensor:
    """[vocabulary]: the logits of a reply's first token."""
    return require_finite(decoder.logits(Stream(decoder, [branch], 0).states)[0])


def _with_shared_prompts(decoder: Decoder, requests: Sequence[Request]) -> list[Request]:
    """A reply's beams all read one copy of its edited prompt."""
    shared = _settled(decoder, [request for request in requests if request.search.n_beams > 1])
    return [replace(r, branches=shared.get(r, r.branches)) for r in requests]


def _settled(decoder: Decoder, requests: Sequence[Request]) -> dict[Request, list[Branch]]:
    """Each one's branches, computed as far as its beams agree, but for their last token."""
    agreed = {r: os.path.commonprefix([beam[:-1] for beam in r.rows]) for r in requests}  # noqa: RUF071
    done = iter(settled(decoder, [(b, agreed[r]) for r in requests for b in r.branches]))
    return {request: [next(done) for _ in request.branches] for request in requests}


def _growth(requests: Sequence[Request]) -> Growth:
    searches = [request.search for request in requests]
    replied = max(len(search.beams[0]) for search in searches)
    to_come = max(search.ending.limit - len(search.beams[0]) for search in searches)
    return Growth(to_come + bool(replied), replied, searches[0].n_beams, searches[0].n_ahead)


@guarded
@torch.no_grad()
def _decode_batch(decoder: Decoder, requests: Sequence[Request], growth: Growth) -> None:
    """A search whose beams jump, as on a roll-back, leaves the batch and waits for the next."""
    in_batch = [request for request in requests if request.search.result is None]
    rows, width = [request.rows for request in in_batch], growth.n_beams
    streams = _streams(decoder, in_batch, growth)
    running, n_waiting = set(in_batch), 0
    while True:
        parents = np.tile(np.arange(width), (len(in_batch), 1))
        tokens = np.full_like(parents, ANY)
        for index, offers in enumerate(_offers(decoder, streams, in_batch, rows)):
            if (request := in_batch[index]) not in running:
                continue
            request.search.step(offers)
            is_open = request.search.result is None
            if is_open and (own_parents := _parents(request, rows[index])):
                parents[index], rows[index] = own_parents, request.rows
                tokens[index] = [beam[-1] for beam in rows[index]]
            else:
                running.remove(request)
                n_waiting += is_open
        if len(running) <= n_waiting:
            return
        if len(in_batch) > max(len(running), decoder.free_rows // (width * (1 + growth.n_ahead))):
            staying = [index for index, request in enumerate(in_batch) if request in running]
            in_batch, rows = [in_batch[i] for i in staying], [rows[i] for i in staying]
            parents, tokens = parents[staying], tokens[staying]
            for stream in streams:
                stream.select([i * width + beam for i in staying for beam in range(width)])
        parents += width * np.arange(len(parents))[:, None]
        for stream in streams:
            stream.follow(parents.ravel(), tokens.ravel())


def _streams(decoder: Decoder, requests: Sequence[Request], growth: Growth) -> list[Stream]:
    """One for each of a reply's branches, with a row for each beam, up to the beam's end."""
    rows = [request.rows for request in requests]
    seats = most_seats(decoder, list(zip(*(r.branches for r in requests), strict=True)), growth)
    shared = _settled(decoder, requests if rows[0][0] else [])
    by_row = [shared.get(r, r.branches) for r in requests for _ in range(growth.n_beams)]
    replied = [beam[:-1] for beams in rows for beam in beams]
    streams = [
        Stream(decoder, column, growth.tokens, seats, replied, growth.n_ahead)
        for column in zip(*by_row, strict=True)
    ]
    for stream in streams if rows[0][0] else ():
        stream.advance(upload([beam[-1] for beams in rows for beam in beams], decoder.device))
    return streams


def _parents(request: Request, earlier: list[Tokens]) -> list[int] | None:
    """For each of its rows, the earlier row that it continues. None if one continues none."""
    search, beams = request.search, request.search.beams
    lengths = {len(beam) for beam in beams}
    if len(beams) > search.n_beams or len(lengths) != 1 or max(lengths) >= search.ending.limit:
        raise UsageError(
            f"A search must have a `result`, or else 1 to {search.n_beams} equally long `beams` "
            "that are shorter than the token limit."
        )
    try:
        return [earlier.index(beam[:-1]) for beam in request.rows] if beams[0] else None
    except ValueError:
        return None


def _offers(
    decoder: Decoder,
    streams: Sequence[Stream],
    requests: Sequence[Request],
    rows: Sequence[list[Tokens]],
) -> Iterator[Offers]:
    """Each request's. One transfer brings all that is known of a row, even that it overflowed."""
    policy, search = requests[0].policy, requests[0].search
    histories = [
        History(request.prompt_tokens, beam, request.seed)
        for request, beams in zip(requests, rows, strict=True)
        for beam in beams
    ]
    chunks = []
    for chunk in decoder.head_chunks(len(histories)):
        logits = [decoder.logits(stream.states[chunk]) for stream in streams]
        peaks = torch.stack([each.amax(dim=-1) for each in logits])  # a NaN wins a maximum
        if type(search) is Search:
            best = policy.best(logits, histories[chunk])[:, None].float()
        else:
            best = policy.offers(logits, histories[chunk], search.n_offers)
        chunks.append(best.where(peaks.isfinite().all(dim=0)[:, None], torch.nan))
    on_device, attention = torch.cat(chunks), None
    if search.n_ahead:
        tried = on_device[:, : search.n_ahead].nan_to_num(0).long()
        attention = to_numpy(streams[0].look_ahead(tried))
    table = to_numpy(on_device)
    if np.isnan(table).any() or (attention is not None and np.isnan(attention).any()):
        raise Overflow
    count = max(table.shape[1] // 2, 1)
    tokens, logprobs, rest = table[:, :count].astype(np.int64), table[:, count:-1], table[:, -1]
    for index, request in enumerate(requests):
        own = slice(first := index * search.n_beams, first + len(request.search.beams))
        n_positions = len(request.branches[0]) + len(rows[index][0]) + 1
        seen = None if attention is None else attention[own, :, :n_positions]
        yield Offers(tokens[own], logprobs[own], rest[own], seen)
