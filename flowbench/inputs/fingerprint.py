"""A hash of files' contents, by which a resumed run notices changed weights or data."""

from collections.abc import Iterable
from pathlib import Path

import xxhash


def fingerprint(files: Iterable[Path]) -> str:
    digest = xxhash.xxh3_128()
    for file in files:
        with file.open("rb") as stream:
            while block := stream.read(2**20):
                digest.update(block)
    return digest.hexdigest()
