"""Reads yes or no: from the word itself, or else from what the reply's sentences claim."""

import re
from collections.abc import Iterator, Sequence

from flowbench_tasks.answers.sentences import (
    CLAUSE_BREAK,
    NEGATION,
    is_denied,
    refuses,
    shows_working,
)
from flowbench_tasks.answers.statement import find_statement

_MEANINGS = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}
# The answer "no" stands alone or before a new clause; in "no dog" it is part of a claim.
_ALONE = r"(?!-\w)(?= ?(?:[^\w\s]|\n|$)| (?:there|it|the|i|he|she|they|this|that|because)\b)"
_WORD = re.compile(rf"\b(?:yes\b|no\b{_ALONE})|^\W*(?:true|false)\b{_ALONE}", re.I)
_BOTH = re.compile(r"\byes['\"]? ?(?:or|and|/) ?['\"]?no\b", re.I)
_DOUBT = re.compile(r"\b(?:whether|if|might|may|could|question|asks?)\b", re.I)
_SOMETHING = r" (?:(?:\w+ly|indeed|also) )?(?!\w+ly$|indeed$|also$)\w"
_EXISTS = re.compile(
    rf"\bthere(?: is| are|'s| was| were| (?:appears?|seems?) to be){_SOMETHING}"
    rf"|\b(?:I|we|you) (?:can |do )?see{_SOMETHING}"
    r"|\b(?:is|are|be) (?:\w+ly )?(?:visible|present|seen)\b",
    re.I,
)
_IS_ABSENT = re.compile(r"\bthere\b|\b(?:see|seen|visible|present|contain|show|include)\b", re.I)
_DESCRIBES = re.compile(rf"\b(?:shows?|contains?|includes?|features|depicts){_SOMETHING}", re.I)
_AGREES = re.compile(
    r"\W*(?:(?:it|he|she|they|there) (?:is|are|does|do|has|have)|correct)\.?", re.I
)
_FILLER_WORDS = re.compile(
    r"\b(?:is|are|was|were|does|do|can|you|see|there|an?|any|the|this|that|it|in|of"
    r"|image|picture|photo)\b"
)


def read_yes_no(reply: str, *, question: str = "", cut_off: bool = False) -> str | None:
    """Gives "yes" or "no". The question tells which of several claims answers it."""
    statement = find_statement(reply, lambda text: _WORD.search(text) or NEGATION.search(text))
    sentences = statement.sentences
    if not sentences or _BOTH.search(sentences[0]):
        return None
    if (opening := _WORD.search(sentences[0])) and not re.search(
        r"\w", sentences[0][: opening.start()]
    ):
        return as_yes_no(opening[0])
    if cut_off and not statement.is_marked and shows_working(statement.text):
        return None
    subject = _content_words(question.partition("?")[0]) if "?" in question else []
    for sentence in sentences[:1] if statement.is_marked else statement.conclusions:
        if answer := _answer_of([sentence], subject):
            return answer
    return None if statement.is_marked else _answer_of(sentences, subject)


def as_yes_no(label: str) -> str | None:
    """A label's meaning, if it is yes, no, true or false and nothing else."""
    return _MEANINGS.get(label.strip(" *\"'([.").lower())


def _answer_of(sentences: Sequence[str], subject: Sequence[str]) -> str | None:
    words = {
        as_yes_no(word[0])
        for sentence in sentences
        for word in _WORD.finditer(sentence)
        if not _BOTH.search(sentence) and not is_denied(sentence, word.start(), len(sentence))
    }
    if words - {None}:
        return words.pop() if len(words) == 1 else None
    claims: list[tuple[tuple[int, int], str | None]] = []
    for sentence in sentences:
        if refuses(sentence) and not claims:
            return None
        claims += _claims(sentence, subject)
    best = max((weight for weight, _ in claims), default=None)
    answers = {answer for weight, answer in claims if weight == best}
    return answers.pop() if len(answers) == 1 else None


def _claims(sentence: str, subject: Sequence[str]) -> Iterator[tuple[tuple[int, int], str | None]]:
    """Each clause's answer, with its weight.

    A clause weighs by how many of the question's words it has, and then by its kind: "there is a
    kettle" outweighs "the picture shows a kitchen", which outweighs "it is not switched on".
    """
    if sentence.endswith("?"):
        return
    for clause in map(str.strip, CLAUSE_BREAK.split(sentence)):
        words = _content_words(clause)
        shared = len(set(subject) & set(words))
        if refuses(clause):
            yield (shared, 0), None
        elif _DOUBT.search(clause):
            continue
        elif NEGATION.search(clause) or re.search(r"\babsent\b", clause):
            yield (shared, 2 if _IS_ABSENT.search(clause) else 0), "no"
        elif _EXISTS.search(clause):
            yield (shared, 2), "yes"
        elif _DESCRIBES.search(clause) and (shared or not subject):
            yield (shared, 1), "yes"
        elif _AGREES.fullmatch(clause) and _AGREES.fullmatch(sentence) and sentence.endswith("."):
            yield (shared, 2), "yes"
        elif 1 < len(subject) < len(clause.split()) and _repeats(words, subject):
            yield (shared, 0), "yes"


def _content_words(text: str) -> list[str]:
    """Without a closing s, so that "dogs" meets "dog"."""
    return [
        word.removesuffix("s") for word in re.findall(r"\w+", _FILLER_WORDS.sub("", text.lower()))
    ]


def _repeats(words: Sequence[str], subject: Sequence[str]) -> bool:
    """Whether the clause has all the question's words in their order: "The cat is white"."""
    remaining = iter(words)
    return all(word in remaining for word in subject)
