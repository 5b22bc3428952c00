"""Reads and replaces what the patches bring into the decoder."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from flowbench.engine.branch import Branch, Prefill
from flowbench.engine.devices import to_numpy
from flowbench.engine.feed import Feed
from flowbench.errors import UsageError


def read_features(feed: Feed, positions: NDArray[np.intp]) -> NDArray[np.float32]:
    """[patches, streams, hidden]: the embeddings, then what any early layers add."""
    return np.stack([to_numpy(stream[positions]) for stream in feed.streams], axis=1)


@torch.no_grad()
def with_features(
    prompt: Prefill, positions: NDArray[np.intp], features: ArrayLike
) -> Branch | None:
    """The prompt with these features in those patches. Streams that are left out become 0.

    `features` is [hidden] or [streams, hidden] for all the patches alike, or as `read_features`.
    The result is None if the patches have those features already.
    """
    feed = prompt.feed
    given = torch.as_tensor(np.array(features, ndmin=3)).to(feed.embeddings)
    hidden = feed.embeddings.shape[-1]
    fits = given.ndim == 3 and len(given) in (1, len(positions)) and given.shape[2] == hidden
    if not fits or given.shape[1] > len(feed.streams):
        raise UsageError(
            f"The features have the shape {np.shape(features)}. Give [{hidden}], [streams, "
            f"{hidden}] or [{len(positions)}, streams, {hidden}], with up to "
            f"{len(feed.streams)} streams."
        )
    streams = [stream.clone() for stream in feed.streams]
    for index, stream in enumerate(streams):
        stream[positions] = given[:, index].to(stream) if index < given.shape[1] else 0
    if all(map(torch.equal, streams, feed.streams)):
        return None
    if feed.cross is not None:
        return Branch(replace(feed, cross=replace(feed.cross, states=streams[0])), None)
    additions = dict(zip(feed.additions, streams[1:], strict=True))
    edited = replace(feed, embeddings=streams[0], additions=additions)
    return Branch(edited, prompt, matching_rows=int(positions.min()))
