"""Reads one of lettered options, named by its letter or by its text."""

import re
from collections.abc import Mapping, Sequence
from string import ascii_uppercase

from flowbench_tasks.answers.sentences import (
    before_reason,
    is_denied,
    refuses,
    shows_working,
    split_sentences,
)
from flowbench_tasks.answers.statement import find_statement, unwrap
from flowbench_tasks.answers.text import phrase_pattern, same_text, undecorated

_LETTER_ALONE = re.compile(r"(?:option |choice )?[(\[]?([a-z])[)\]:]?", re.I | re.A)
_OPENING_LETTER = re.compile(
    r"(?:[Oo]ption )?([(\[]?)([A-Z]|[a-z](?=\)))([).:\]]|,| [-–—(]| because| since)(?!\w)"
)
_MARKED_LETTER = re.compile(r"[(\[]([A-Za-z])[)\]]|\b(?:[Oo]ption|[Cc]hoice) ([A-Z])\b")
# "A" and "I" before a word are English, unless that word is "is", "or" or "and".
_BARE_LETTER = re.compile(
    r"(?<![\w'.-])(?![AI] (?!(?:is|or|and)\b)[\w\ue000-\ue019])([A-Z])(?![\w'-]|\.\w)", re.A
)
_SECOND_LETTER = re.compile(r",? ?(?:(?:or|and|/) )?\(?[A-Z]\)?(?:[,.]| or | and |$)")
# "It is (B)" and "B is correct" pick a letter. "(A) is round" may only begin to discuss them.
_PICKS_LETTER = re.compile(
    r"\w(?<!^Option) (?:\([A-Z]\)|[Oo]ption [A-Z]\b|[A-Z]\W*$)"
    r"|[A-Z]\)? is (?:the )?(?:correct|right|best)"
)
_FIRST_STAND_IN = 0xE000
"""An option's text is swapped for one private-use character, so that its words are not parsed."""
_STAND_IN = re.compile("[\ue000-\ue019]")


def read_choice(reply: str, choices: Sequence[str], *, cut_off: bool = False) -> str | None:
    """The letter of the option that the reply picks."""
    options = dict(zip(ascii_uppercase, map(undecorated, choices), strict=False))

    def names_option(text: str) -> object:
        return _whole_option(text, options) or _mentions(_with_stand_ins(text, options), options)

    statement = find_statement(reply, names_option)
    if not statement.sentences:
        return None
    is_list = _lists_options(statement.text)
    openings = () if is_list else (statement.text.partition("\n")[0], statement.sentences[0])
    for text in (unwrap(reply)[0], statement.text, *openings):
        if letter := _whole_option(text, options):
            return letter
    if not is_list and (letter := _opening_letter(statement.text, options)):
        return letter

    def picked(sentences: Sequence[str]) -> str | None:
        return _only_pick([_with_stand_ins(sentence, options) for sentence in sentences], options)

    first = statement.sentences[:1]
    if statement.is_marked:
        return picked(first)
    is_working = is_list or shows_working(statement.text)
    if cut_off:
        is_settled = not is_working and picked(first) == picked(statement.sentences)
        return picked(first) if is_settled else None
    for sentence in statement.conclusions:
        if letter := _whole_option(sentence, options) or picked([sentence]):
            return letter
    if not is_working and _PICKS_LETTER.search(first[0]):
        return picked(first) or picked(statement.sentences)
    return picked(statement.sentences)


def _whole_option(text: str, options: Mapping[str, str]) -> str | None:
    """The text is a letter or an option, and nothing more."""
    alone = _LETTER_ALONE.fullmatch(undecorated(text))
    if alone and alone[1].upper() in options:
        return alone[1].upper()
    letters = [letter for letter, option in options.items() if option and same_text(option, text)]
    return letters[0] if len(letters) == 1 else None


def _opening_letter(text: str, options: Mapping[str, str]) -> str | None:
    """Reads "B. blue" or "B, because ...", whatever follows; but not "A, B" or "(A) is wrong"."""
    opening = _OPENING_LETTER.match(text)
    if opening is None or (letter := opening[2].upper()) not in options:
        return None
    rest = text[opening.end() :].partition("\n")[0]
    if options[letter] and same_text("".join(split_sentences(rest)[:1]), options[letter]):
        return letter
    is_rejected = opening[3] in ")]" and is_denied(text, 0, opening.end())
    return None if is_rejected or _SECOND_LETTER.match(rest) else letter


def _lists_options(text: str) -> bool:
    """Whether the text opens with a letter, and its next item is another in the same style."""
    opening = _OPENING_LETTER.match(text)
    if opening is None or opening[3] not in ").:]":
        return False
    items = [line for line in text.split("\n") if line.strip() and line[0] not in " -*•"]
    other = rf"{re.escape(opening[1])}(?!{opening[2]})[A-Z]{re.escape(opening[3])} "
    in_first_line = re.search(rf"(?<=[ ,]){other}", items[0]) and opening[2] == "A"
    return bool(in_first_line or (len(items) > 1 and re.match(f"(?:Option )?{other}", items[1])))


def _only_pick(sentences: Sequence[str], options: Mapping[str, str]) -> str | None:
    """The one option that the sentences affirm, in the clearest way that any is named."""
    mentions: list[tuple[int, str]] = []
    for sentence in sentences:
        claim = before_reason(sentence)
        if refuses(claim) and not mentions:
            return None
        for text in (claim, sentence):
            named = _mentions(text, options)
            mentions += [
                (clarity, letter)
                for clarity, letter, span in named
                if not is_denied(text, *span) and not text.endswith("?")
            ]
            if named:
                break
    clearest = max((clarity for clarity, _ in mentions), default=0)
    letters = {letter for clarity, letter in mentions if clarity == clearest}
    return letters.pop() if len(letters) == 1 else None


def _mentions(text: str, options: Mapping[str, str]) -> list[tuple[int, str, tuple[int, int]]]:
    """Each naming of an option, with its clarity: "(B)" is 3, its text 2, and a bare "B" 1."""
    mentions = [(3, (m[1] or m[2]).upper(), m.span()) for m in _MARKED_LETTER.finditer(text)]
    mentions += [
        (2, ascii_uppercase[ord(m[0]) - _FIRST_STAND_IN], m.span())
        for m in _STAND_IN.finditer(text)
    ]
    mentions += [(1, m[1], m.span()) for m in _BARE_LETTER.finditer(text)]
    return [
        (clarity, letter, (start, _end_of_mention(text, end, letter)))
        for clarity, letter, (start, end) in mentions
        if letter in options
    ]


def _end_of_mention(text: str, end: int, letter: str) -> int:
    """In "(A) red is wrong", the option's text belongs to its letter, and so does the verdict."""
    option_text = re.match(rf"\W{{1,3}}?{_stand_in(letter)}", text[end : end + 4])
    return end + option_text.end() if option_text else end


def _with_stand_ins(text: str, options: Mapping[str, str]) -> str:
    """The longest options first, so that "red box" is not also read as "box"."""
    text = _STAND_IN.sub("", text)
    for letter, option in sorted(options.items(), key=lambda item: -len(item[1])):
        if option and not _LETTER_ALONE.fullmatch(option):
            text = re.sub(phrase_pattern(option), _stand_in(letter), text, flags=re.I)
    return text


def _stand_in(letter: str) -> str:
    return chr(_FIRST_STAND_IN + ascii_uppercase.index(letter))
