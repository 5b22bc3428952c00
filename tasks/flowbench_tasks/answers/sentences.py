"""The little grammar that the readers share: sentences, clauses, negation and refusal."""

import re

_ABBREVIATIONS = ("Mr", "Mrs", "Ms", "Dr", "St", "Mt", "Jr", "Inc", "vs", "approx")
_NO_ABBREVIATION = "".join(rf"(?<!\b{word}\.)" for word in _ABBREVIATIONS)
# A capital and a full stop are an initial ("J. Smith"), unless a sentence plainly opens next.
_SENTENCE_BREAK = re.compile(
    rf"""\n
    | (?<=[.!?]) (?<!\b[A-Z]\.) {_NO_ABBREVIATION} [ ]+ (?=[A-Z(*"]|[0-9]+[ ][a-z])
    | (?<=\b[A-Z]\.) [ ]+ (?=(?:The|This|That|There|They|It|I|So|Option)\b)""",
    re.X,
)
_REASON = re.compile(r"\b(?:because|since|given that|as (?:it|there|the|shown|seen))\b", re.I)
CLAUSE_BREAK = re.compile(
    r"[;:!?]|[,.](?![0-9])|\s[-–—]\s|—|\b(?:but|and|so|because|since|though|although|while)\b", re.I
)
NEGATION = re.compile(r"\b(?:not|no(?!-)|never|neither|nor|none|cannot)\b|n't\b", re.I)
_CONTRAST = re.compile(r"\b(?:rather than|instead of|unlike|except|whether|if|rules? out)\b", re.I)
# In "the share who do not know is 4%", the "not" says which share, and denies nothing.
_RELATIVE_CLAUSE = re.compile(
    r"\b(?:who|which|said|with no|that (?:do|did|are|were|have))\b[^,.;]{0,60} (?=(?:is|was)\b)",
    re.I,
)
_REJECTION = re.compile(
    r"\W{0,4}(?:(?:is|are|was|does|do|would|can|could)(?: ?not|n't)\b|can't\b"
    r"|(?:is|are|was|would be|seems) (?:wrong|incorrect|false|unlikely|ruled out))",
    re.I,
)
_REFUSAL = re.compile(
    r"""(?:\bcannot|n't|\bnot|\bunable|\bimpossible|\bhard|\bdifficult|\bno[ ]way)
        (?:[ ](?:be|able|possible|to|really|quite|entirely|\w+ly))*
        [ ](?:tell|say|know|determine|determined|answer|answered|help|assist|confirm|count|counted
            |identify|provide|sure|certain|clear|enough[ ]information
            |(?:see|view)[ ](?:the|any|an)[ ](?:image|picture|photo)s?)\b
    | \b(?:no[ ]idea|unclear|unsure|uncertain)\b""",
    re.I | re.X,
)
_WORKING = re.compile(
    r"\b(?:let's|let (?:me|us)|step|needs? to|to (?:determine|find|answer|solve|calculate))\b"
    r"|(?:^|[.\n] ?)(?:first|next|then|okay|wait)\b",
    re.I,
)
REACH = 80
"""How many characters before a word can negate or qualify it."""


def split_sentences(text: str) -> list[str]:
    """A line break ends a sentence too."""
    return [part.strip() for part in _SENTENCE_BREAK.split(text) if re.search(r"\w", part)]


def before_reason(sentence: str) -> str:
    """Without "because ..." and the like, unless the sentence opens with its reason."""
    claim = _REASON.split(sentence, maxsplit=1)[0]
    return claim.rstrip(" ,(") if claim.strip() else sentence


def is_denied(sentence: str, start: int, end: int) -> bool:
    """Whether the words at this place are rejected: "not red", "red is wrong"."""
    clause = CLAUSE_BREAK.split(sentence[max(start - REACH, 0) : start])[-1]
    clause = _RELATIVE_CLAUSE.sub("", clause)
    return bool(
        NEGATION.search(clause) or _CONTRAST.search(clause) or _REJECTION.match(sentence, end)
    )


def refuses(text: str) -> bool:
    return _REFUSAL.search(_RELATIVE_CLAUSE.sub("", text)) is not None


def shows_working(text: str) -> bool:
    """Whether the text works toward an answer, so that what it says first is no answer yet."""
    return _WORKING.search(text) is not None
