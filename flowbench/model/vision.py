"""Runs the vision tower on several prompts' pictures at once, and gives each prompt its feed."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from flowbench.engine.decoder import Decoder
from flowbench.engine.feed import Feed
from flowbench.model.adapter import Adapter, Encoding

WORKING_BYTES = 256
"""A vision tower's working memory for each value of its input, if it keeps every layer."""
CPU_VALUES = 2**20
"""On a CPU, a batch of more pixel values than this is no faster."""


def feeds(decoder: Decoder, adapter: Adapter, encodings: Sequence[Encoding]) -> list[Feed]:
    """The decoder's input for each prompt."""
    results: dict[int, Feed] = {}
    for indices in _batches(decoder, adapter, encodings):
        batch = [encodings[index] for index in indices]
        padded, arguments = decoder.front_end(_collate([encoding.inputs for encoding in batch]))
        by_prompt = adapter.unbatch(arguments, batch) if len(batch) > 1 else [arguments]
        for index, encoding, feed, own in zip(indices, batch, padded, by_prompt, strict=True):
            feed = feed.first_rows(len(encoding.ids))
            results[index] = adapter.feed(feed, own, encoding) if encoding.clips else feed
    return [results[index] for index in range(len(encodings))]


def runs_along_prompt(key: str) -> bool:
    """Whether this input of the stock model has the prompt's tokens on its second axis."""
    is_per_token = key.endswith(("input_ids", "attention_mask", "token_type_ids"))
    return is_per_token and not key.startswith("pixel")


def _batches(
    decoder: Decoder, adapter: Adapter, encodings: Sequence[Encoding]
) -> Iterator[list[int]]:
    """Prompts whose tensors can be joined as they are, within the memory budget."""
    most = decoder.budget.working // WORKING_BYTES
    most = min(most, CPU_VALUES) if decoder.device.type == "cpu" else most
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for index, encoding in enumerate(encodings):
        inputs = encoding.inputs
        joinable = adapter.batches_pictures and all(isinstance(v, Tensor) for v in inputs.values())
        alike[_shapes(inputs) if joinable and encoding.clips else index].append(index)
    for indices in alike.values():
        batch: list[int] = []
        total = 0
        for index in indices:
            inputs = encodings[index].inputs
            size = sum(value.numel() for key, value in inputs.items() if "pixel_values" in key)
            if batch and total + size > most:
                yield batch
                batch, total = [], 0
            batch.append(index)
            total += size
        yield batch


def _shapes(inputs: Mapping[str, Tensor]) -> Hashable:
    return tuple((key, v.shape[2 if runs_along_prompt(key) else 1 :]) for key, v in inputs.items())


def _collate(prompts: Sequence[Mapping[str, Any]]) -> Mapping[str, Any]:
    """A shorter prompt repeats its final token. No earlier row sees those, so they need no mask."""
    if len(prompts) == 1:
        return prompts[0]
    longest = max(inputs["input_ids"].shape[1] for inputs in prompts)

    def padded(key: str, value: Tensor) -> Tensor:
        if not runs_along_prompt(key):
            return value
        return value[:, torch.arange(longest).clamp(max=value.shape[1] - 1)]

    return {key: torch.cat([padded(key, inputs[key]) for inputs in prompts]) for key in prompts[0]}
