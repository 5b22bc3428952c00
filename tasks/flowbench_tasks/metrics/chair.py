"""CHAIR (Rohrbach et al., 2018): which of COCO's objects a caption names."""

import re
from functools import cache
from typing import NamedTuple

from flowbench_tasks.metrics.coco_names import OTHER_NAMES

CLASS_OF = {
    name: coco_class
    for coco_class, names in OTHER_NAMES.items()
    for name in filter(None, [coco_class, *names.split(", ")])
}
_ANIMALS = "bird cat dog horse sheep cow elephant bear zebra giraffe animal cub"
_PAIRS = {
    **{
        name: name for name in (*CLASS_OF, "home plate", "train track", "motor bike") if " " in name
    },
    **{f"{age} {animal}": animal for age in ("baby", "adult") for animal in _ANIMALS.split()},
    "passenger jet": "jet",
    "passenger train": "train",
    "toilet seat": "toilet",
}
"""Two words that are read as one."""
_TOKEN = re.compile(r"[^\W_]+(?:[-/][^\W_]+)*|\S")


class Mention(NamedTuple):
    coco_class: str
    start: int
    end: int


def mentions(caption: str) -> list[Mention]:
    """In their order, repeats included."""
    singular, names = _singulars(), list[tuple[str, int, int]]()
    previous = None
    for token in _TOKEN.finditer(caption):
        word = singular.get(token[0].lower())
        if word and (pair := _PAIRS.get(f"{previous} {word}")):
            names[-1], word = (pair, names[-1][1], token.end()), None
        elif word:
            names.append((word, *token.span()))
        previous = word
    has_toilet = any(name == "toilet" for name, _, _ in names)
    return [
        Mention(CLASS_OF[name], start, end)
        for name, start, end in names
        if name in CLASS_OF and not (has_toilet and name == "seat")
    ]


_PLURALS_THAT_INFLECT_MISSES = {
    "busses": "bus",
    "gentlemen": "gentleman",
    "grandchildren": "grandchild",
    "thieves": "thief",
}


@cache
def _singulars() -> dict[str, str]:
    """From each form of a word that the lists hold, to that word."""
    import inflect  # slow to import

    plural = inflect.engine().plural_noun
    words = sorted({word for name in (*CLASS_OF, *_PAIRS) for word in name.split()})
    forms = {form: word for word in words for form in (f"{word}s", plural(word))}
    return (
        _PLURALS_THAT_INFLECT_MISSES
        | forms
        | {word: word for word in words if word not in forms or word in CLASS_OF}
    )
