"""CIDEr-D (Vedantam et al., 2015), as the COCO caption server computes it."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

Gram = tuple[str, ...]
_SIGMA = 6.0
_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
# The Penn Treebank's tokens, less the punctuation that the server throws away.
_TOKEN = re.compile(
    r"""
      (?:[a-z]\.){2,} | \b(?:mr|mrs|ms|dr|st|mt|ave|blvd|jr|vs|etc|inc|co)\.
    | \bcan(?=not\b) | \w+(?=n't\b) | n't\b | '(?:s|re|ve|ll|d|m)\b | \bo'\w+
    | \d+(?:[.,:]\d+)+(?:-\w+)* | \w+(?:[-/&]\w+|\.[a-z]\w*)*
    | \*+ | [!?]{2,} | [^\w\s.?!,:;'"`“”‘–—…\ufffd-]
    """,
    re.VERBOSE,
)


def tokenise(caption: str) -> list[str]:
    tokens = _TOKEN.findall(caption.lower().replace("\u2019", "'"))
    return [_BRACKETS.get(token, token) for token in tokens]


def _grams(words: Sequence[str], n: int) -> Counter[Gram]:
    return Counter(zip(*(words[shift:] for shift in range(n)), strict=False))


class Cider:
    """Document frequencies come from the references of all the pictures given."""

    def __init__(self, pictures: Iterable[Sequence[str]]) -> None:
        self.frequency: Counter[Gram] = Counter()
        self.count = 0
        for captions in pictures:
            sentences = [tokenise(caption) for caption in captions]
            self.frequency.update({g for s in sentences for n in range(1, 5) for g in _grams(s, n)})
            self.count += 1

    def __call__(self, caption: str, references: Sequence[str]) -> float:
        words, total = tokenise(caption), 0.0
        for reference in map(tokenise, references):
            penalty = math.exp(-((len(words) - len(reference)) ** 2) / (2 * _SIGMA**2))
            for n in range(1, 5):
                ours, theirs = self._weights(words, n), self._weights(reference, n)
                overlap = sum(min(ours[g], theirs[g]) * theirs[g] for g in ours if g in theirs)
                if overlap:
                    norms = math.hypot(*ours.values()) * math.hypot(*theirs.values())
                    total += penalty * overlap / norms
        return 10 * total / (4 * len(references))

    def _weights(self, words: Sequence[str], n: int) -> dict[Gram, float]:
        return {
            gram: count * math.log(self.count / max(self.frequency[gram], 1))
            for gram, count in _grams(words, n).items()
        }
