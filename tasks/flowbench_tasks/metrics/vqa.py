"""VQA accuracy (Antol et al., 2015), with the normalisation of TextVQA's evaluation server."""

import re
from collections.abc import Sequence
from functools import lru_cache

_MARKS = ';/[]"{}()=+\\_-><@`!'
_NUMBERS = "zero one two three four five six seven eight nine ten"
_DIGITS = {"none": "0"} | {word: str(n) for n, word in enumerate(_NUMBERS.split())}
# The official table gives these words back an apostrophe that was left out.
_CONTRACTED = (
    "ain't aren't can't could've couldn't couldn't've didn't doesn't don't hadn't hadn't've hasn't "
    "haven't he'd he'd've he's how'd how'll how's isn't it'd it'd've it'll ma'am mightn't "
    "mightn't've might've mustn't must've needn't not've o'clock oughtn't shan't she'd've "
    "should've shouldn't shouldn't've somebody'd've somebody'll somebody's someone'd someone'd've "
    "someone'll someone's something'd something'd've something'll that's there'd there'd've "
    "there're there's they'd they'd've they'll they're they've 'twas wasn't we'd've we've weren't "
    "what'll what're what's what've when's where'd where's where've who'd who'd've who'll who's "
    "who've why'll why're why's won't would've wouldn't wouldn't've y'all y'all'll y'all'd've "
    "you'd you'd've you'll you're you've"
)
_RESTORED = {
    word[: mark.start()] + word[mark.end() :]: word
    for word in _CONTRACTED.split()
    for mark in re.finditer("'", word)
}


@lru_cache(maxsize=4096)  # most of a question's ten references are equal
def normalise(answer: str) -> str:
    text = re.sub(r"[,?]", "", answer.lower()).replace("'s", " 's").strip()
    text = re.sub(r"[\n\t]", " ", text)
    spaced = {mark for mark in _MARKS if f"{mark} " in text or f" {mark}" in text}
    text = text.translate({ord(mark): "" if mark in spaced else " " for mark in _MARKS})
    words = (_DIGITS.get(word, word) for word in re.sub(r"\.(?!\d)", "", text).split())
    return " ".join(_RESTORED.get(word, word) for word in words if word not in ("a", "an", "the"))


def accuracy(reply: str, references: Sequence[str]) -> float:
    """Full marks for agreeing with three people, averaged over leaving each person out."""
    agrees = [normalise(reference) == normalise(reply) for reference in references]
    return sum(min(1, (sum(agrees) - left_out) / 3) for left_out in agrees) / len(agrees)
