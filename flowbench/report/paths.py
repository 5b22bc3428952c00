"""Shortens local paths, which would tell a report's readers about its author's machine."""

import re
from collections.abc import Sequence
from pathlib import PurePath

_FOLDERS = re.compile(
    r"""
    (?<![^\s"'`=(\[,])                       # at the start of a word,
    (?:file://)? (?:/|[A-Za-z]:[\\/]+)       # a root,
    (?: (?!\s) (?:(?![:,]\s)[^/\\\n"])+      # then folders, whose names may hold spaces
        (?<!\s) [\\/]+ )+
    """,
    re.VERBOSE,
)


def without_folders(text: str) -> str:
    """The text with each absolute path cut down to its last part, as in `…/cat.jpg`."""
    return _FOLDERS.sub("…/", text)


def distinct_tails(paths: Sequence[str]) -> list[str]:
    """The last part of each path, or as many more as it takes to tell different paths apart."""
    parts = [PurePath(path).relative_to(PurePath(path).anchor).parts for path in paths]
    for length in range(1, max(map(len, parts)) + 2):
        tails = ["/".join(path[-length:]) for path in parts]
        if len(set(tails)) == len(set(parts)):
            break
    return tails
