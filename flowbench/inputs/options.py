"""What adapters, tasks and probes have in common: a name, and typed options."""

import difflib
import inspect
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from flowbench.errors import UsageError
from flowbench.inputs.source_files import SourceFiles


class Plugin(BaseModel):
    """A plugin's fields are its options, and the docstring under a field is its help text."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        defer_build=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
    )

    name: ClassVar[str]
    __source_files__: ClassVar[SourceFiles]

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls.__source_files__ = SourceFiles(cls.__module__)

    @classmethod
    def about(cls) -> str:
        """The first paragraph of the class's docstring."""
        return " ".join(inspect.cleandoc(cls.__doc__ or "").split("\n\n")[0].split())

    @classmethod
    def configure(cls, options: Mapping[str, Any]) -> Self:
        """Build the plugin, or say which option is wrong and what would be right."""
        for key in options:
            if key not in cls.model_fields:
                raise UsageError(unknown(f"option of {cls.name}", key, cls.model_fields))
        try:
            return cls.model_validate(options)
        except ValidationError as error:
            faults = describe_faults(error, options)
            raise UsageError(f"Wrong option for {cls.name}: {faults}") from None


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """The message for a name that is not among `known`."""
    names = sorted(known)
    close = difflib.get_close_matches(name, names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    choices = f"Choose from: {', '.join(names)}." if names else "There are none."
    return f"Unknown {kind}: {name!r}.{hint} {choices}"


def parse_options(pairs: Iterable[str]) -> dict[str, Any]:
    """Read KEY=VALUE pairs. A value is JSON, or else text."""
    return {key: _parse_value(text) for key, text in map(_split_pair, pairs)}


def parse_sweeps(pairs: Iterable[str]) -> dict[str, list[Any]]:
    """Read KEY=VALUE,VALUE pairs, or KEY=[VALUE,VALUE]. Brackets and quotes may hold commas."""
    sweeps = {}
    for key, text in map(_split_pair, pairs):
        if key in sweeps:
            raise UsageError(f"--sweep {key} is given twice. Write its values with commas between.")
        values = [_parse_value(item.strip()) for item in _split_values(text) if item.strip()]
        sweeps[key] = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    return sweeps


def options_by_owner(
    options: Mapping[str, Any],
    owners: Sequence[str],
    flag: str,
    takers: Callable[[str], Sequence[str]] | None = None,
) -> dict[str, dict[str, Any]]:
    """OWNER.KEY is for one plugin. A bare KEY is for its `takers`, by default for all."""
    by_owner: dict[str, dict[str, Any]] = {owner: {} for owner in owners}
    for key in sorted(options, key=lambda key: "." in key):
        name, _, option = key.rpartition(".")
        if name and name not in by_owner:
            raise UsageError(f"{flag} {key}: {name!r} is not among {', '.join(owners)}.")
        for owner in [name] if name else takers(key) if takers else owners:
            by_owner[owner][option] = options[key]
    return by_owner


def _split_pair(pair: str) -> tuple[str, str]:
    key, equals, text = pair.partition("=")
    if not equals:
        raise UsageError(f"An option is written KEY=VALUE, not {pair!r}.")
    return key, text


def _parse_value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _split_values(text: str) -> list[str]:
    items, depth = [""], 0
    for token in re.findall(r'"(?:[^"\\]|\\.)*"|.', text, re.DOTALL):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and depth == 0:
            items.append("")
        else:
            items[-1] += token
    return items


def describe_faults(error: ValidationError, options: Mapping[str, Any]) -> str:
    """Pydantic's faults in one line, each with the option and the value that was given."""
    return "; ".join(dict.fromkeys(_describe(fault, options) for fault in error.errors()))


def _describe(fault: Mapping[str, Any], options: Mapping[str, Any]) -> str:
    message: str = fault["msg"].removeprefix("Value error, ")
    if not fault["loc"]:
        return message
    key, *inside = fault["loc"]
    if key not in options:
        return f"{key}: {message}"
    place = f" ({inside[-1]})" if fault["type"] in ("missing", "extra_forbidden") else ""
    return f"{key}={json.dumps(options[key], default=str)}: {message}{place}"
