"""Finds the part of a reply that states its answer, whatever kind of answer that is."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from flowbench import without_reasoning
from flowbench_tasks.answers.sentences import refuses, split_sentences

_INVENTED_TURN = re.compile(r"\n[ *#]*(?:Question|Q|User|USER|Human)\** ?:")
_TAGS = re.compile(
    r"<(?:answer|final_answer|conclusion)>(.*?)(?:</\w+>\s*\Z|</(?:answer|final_answer|conclusion)>|\Z)"
    r"|<\|begin_of_box\|>(.*?)(?:<\|end_of_box\|>|\Z)",
    re.I | re.S,
)
_JSON_KEY = re.compile(r"""["'](?:final[_ ])?answer["']\s*:\s*""", re.I)
_LATEX_TEXT = re.compile(r"\\(?:text|textbf|mathrm|mathbf)\s*\{([^{}]*)\}")
_MARKUP = re.compile(r"```\w*|\*\*|`|\\[()\[\]]|\$\$|(?<!\w)_+|(?<!_)_+(?!\w)|^ *#+ ", re.M)
# Labels of an answer, the stronger first.
_LABELS = (
    re.compile(r"\bfinal answer ?(?::|is ?:|$)|^ *final answer\b(?! is)", re.I | re.M),
    re.compile(
        r"(?:^ *|[.,!?] +|(?<!of )\b(?:the|my) |\b(?:correct|best|right|short) )"
        r"(?:answer|(?<=correct )(?:option|choice))(?: is)? ?:|^ *answer *$",
        re.I | re.M,
    ),
)
# "The answer is B", but not "this answer is ..." or "the answer is based on ...", which explain.
_ANSWER_IS = re.compile(
    r"(?<!this )(?<!that )(?<!if )(?<!if the )(?<!since the )"
    r"\b(?:(?:answer(?: to [^.\n:]{1,60}?)?|(?:correct|best|right) (?:option|choice))"
    r" (?:is|would be|should be|must be)|I(?: would|'d|'ll)? (?:pick|choose|select|go with))\b"
    r"(?! (?:\w{3,}ed|found|shown|given|taken|drawn) (?:on|from|by|in)\b"
    r"| (?:correct|right) because)"
    r"[ :,]*",
    re.I,
)
_LONGEST_CLAIM = 300
"""Characters after "the answer is" that are searched for an answer."""
_MOST_CLAIMS = 20
"""A model in a loop may say "the answer is" thousands of times. Only the last are tried."""
_CLOSING = re.compile(r"\n\n(?:(?![-*•0-9]+[.)]? )[^\n*]*\*\*([^\n*]+)\*\*|(\S+))\.?\Z")
_CONCLUDES = re.compile(
    r"\W*(?:so|thus|therefore|hence|overall|altogether|in (?:total|all|conclusion|summary)"
    r"|total|that (?:makes|gives)|this (?:means|makes|gives))\b",
    re.I,
)


@dataclass(frozen=True)
class Statement:
    """A reply's text from where its answer begins, without markup."""

    text: str
    is_marked: bool
    """Whether the model pointed at it as its answer. If not, it is the whole reply."""
    closing: str = ""
    """A last paragraph of one word, or the bold words that end the reply."""

    @cached_property
    def sentences(self) -> list[str]:
        return split_sentences(self.text)

    @property
    def conclusions(self) -> list[str]:
        """The closing, and later sentences that open with "so" or the like; the last first."""
        later = [sentence for sentence in self.sentences[:0:-1] if _CONCLUDES.match(sentence)]
        return [self.closing, *later] if self.closing else later


def find_statement(reply: str, mentions_answer: Callable[[str], object] = bool) -> Statement:
    """Drops the reasoning, unwraps a marked answer, and else leaves the reply whole.

    "The answer is ..." marks an answer only if `mentions_answer` holds for the rest of its
    sentence: "the answer is obvious" does not hide the "Yes" before it.
    """
    text, is_marked = unwrap(reply)
    # Where the opening has bold words too, those at the end are only one emphasis of several.
    last = None if "**" in text.partition("\n")[0] else _CLOSING.search(text)
    text, closing = _plain(text), _plain(last[1] or last[2]) if last else ""
    for label in _LABELS:
        *before, after = label.split(text)
        if before:
            text, is_marked = after.lstrip(" :\n"), True
            break
    # After a mark, only its own line can narrow it; later lines explain.
    searched = text.partition("\n")[0] if is_marked else text
    for mark in reversed(list(_ANSWER_IS.finditer(searched))[-_MOST_CLAIMS:]):
        rest = text[mark.end() :].lstrip()
        claim = "".join(split_sentences(rest[:_LONGEST_CLAIM])[:1])
        if not claim.endswith("?") and (mentions_answer(claim) or refuses(claim)):
            return Statement(rest, True)
    return Statement(text, is_marked, closing)


def unwrap(reply: str) -> tuple[str, bool]:
    """What answer tags, `\\boxed` or a JSON "answer" hold, and whether there is such a wrapper."""
    text = _INVENTED_TURN.split(without_reasoning(reply).replace("\r\n", "\n"))[0]
    is_wrapped = False
    for content_of in (_tag_content, _json_content, _boxed_content):
        if (content := content_of(text)) is not None:
            text, is_wrapped = content, True
    return text.strip(), is_wrapped


def _tag_content(text: str) -> str | None:
    contents = ["".join(groups) for groups in _TAGS.findall(text)]
    return contents[-1] if contents else None


def _json_content(text: str) -> str | None:
    *before, rest = _JSON_KEY.split(text)
    if not before:
        return None
    with suppress(ValueError, RecursionError):
        value, end = json.JSONDecoder().raw_decode(rest)
        return value if isinstance(value, str) else "" if value is None else rest[:end]
    return re.split(r"['\"]?\s*(?:,\s*['\"]|\})", rest.lstrip("'\""), maxsplit=1)[0]


def _boxed_content(text: str) -> str | None:
    _, command, rest = text.rpartition("\\boxed{")
    if not command:
        return None
    depth = 1
    for brace in re.finditer(r"[{}]", rest):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return rest[: brace.start()]
    return ""


def _plain(text: str) -> str:
    """Without Markdown's and LaTeX's markup, and with plain apostrophes and spaces."""
    text = _LATEX_TEXT.sub(r"\1", text.replace("’", "'").replace("{,}", ","))
    text = re.sub(r"\\[dt]?frac\{([0-9]+)\}\{([0-9]+)\}", r"\1/\2", text)
    text = re.sub(r"\$([^$\s]+)\$", r"\1", re.sub(r"\\([%$&])", r"\1", text))
    return re.sub(r"[^\S\n]+", " ", _MARKUP.sub("", text)).strip()
