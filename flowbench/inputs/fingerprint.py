"""Hashes of files and tensors, by which a change in their contents is noticed."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import xxhash


def fingerprint(files: Iterable[Path]) -> str:
    digest = xxhash.xxh3_128()
    for file in files:
        with file.open("rb") as stream:
            while block := stream.read(2**20):
                digest.update(block)
    return digest.hexdigest()


def tensor_fingerprint(tensor: Any) -> tuple[str, tuple[int, ...], bytes]:
    import torch

    content = tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
    return str(tensor.dtype), tuple(tensor.shape), xxhash.xxh3_64_digest(content)
