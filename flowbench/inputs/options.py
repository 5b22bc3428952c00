"""What adapters, tasks and probes have in common: a name, and typed options."""

import difflib
import inspect
import json
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from flowbench.errors import UsageError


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
    options = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(f"An option is written KEY=VALUE, not {pair!r}.")
        try:
            options[key] = json.loads(value)
        except ValueError:
            options[key] = value
    return options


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
