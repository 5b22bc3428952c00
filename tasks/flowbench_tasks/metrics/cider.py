"""CIDEr-D (Vedantam et al., 2015), as the COCO caption server computes it."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

Gram = tuple[str, ...]
_ORDERS = (1, 2, 3, 4)
_SIGMA = 6.0
"""The width of the penalty on a difference in length, in words."""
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


def _grams(words: Sequence[str], n: int) -> Iterator[Gram]:
    return zip(*[words[shift:] for shift in range(n)], strict=False)


class Cider:
    """Document frequencies come from the references of all the pictures given."""

    def __init__(self, pictures: Iterable[Sequence[str]]) -> None:
        frequency: Counter[Gram] = Counter()
        self.n_pictures = 0
        for captions in pictures:
            sentences = [tokenise(caption) for caption in captions]
            frequency.update(set().union(*(_grams(s, n) for s in sentences for n in _ORDERS)))
            self.n_pictures += 1
        self._unseen_idf = math.log(max(self.n_pictures, 1))
        self._idf = {
            gram: math.log(self.n_pictures / count)
            for gram, count in frequency.items()
            if count > 1
        }

    def __call__(self, caption: str, references: Sequence[str]) -> float:
        words, total = tokenise(caption), 0.0
        candidates = [self._tf_idf(words, n) for n in _ORDERS]
        norms = [math.hypot(*candidate.values()) for candidate in candidates]
        for reference in map(tokenise, references):
            penalty = math.exp(-((len(words) - len(reference)) ** 2) / (2 * _SIGMA**2))
            for n, candidate, norm in zip(_ORDERS, candidates, norms, strict=True):
                if candidate.keys().isdisjoint(_grams(reference, n)):
                    break  # and no longer gram is shared either
                target = self._tf_idf(reference, n)
                overlap = sum(min(candidate[g], w) * w for g, w in target.items() if g in candidate)
                if overlap:
                    total += penalty * overlap / (norm * math.hypot(*target.values()))
        return 10 * total / (len(_ORDERS) * len(references))

    def _tf_idf(self, words: Sequence[str], n: int) -> dict[Gram, float]:
        """A gram that one picture has weighs as much as one that none has."""
        weights: dict[Gram, float] = {}
        for gram in _grams(words, n):
            weights[gram] = weights.get(gram, 0.0) + self._idf.get(gram, self._unseen_idf)
        return weights
