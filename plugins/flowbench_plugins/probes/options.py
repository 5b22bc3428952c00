"""Option types that several probes take."""

from collections.abc import Iterable
from operator import and_
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt

import flowbench
from flowbench import GROUPS, Group, Record, UsageError, parse_flow, parse_range

T = TypeVar("T")
MOST_LAYERS = 10_000
"""More than any model has, so that a range with a slip in it is refused and not spelt out."""


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return value if isinstance(value, list | tuple) else [value]


def _unique(items: list[T]) -> list[T]:
    return list(dict.fromkeys(items))


def _check_flow(flow: str) -> str:
    return str(parse_flow(flow))


def _as_ends(value: Any) -> Any:
    return parse_range(value) if isinstance(value, str) else value


def _check_order(layers: tuple[int, int]) -> tuple[int, int]:
    if layers[0] > layers[1]:
        raise ValueError("a layer range is FIRST..LAST, with first <= last")
    return layers


def _check_group(name: str) -> str:
    if name not in GROUPS:
        raise ValueError(f"a token group is one of: {', '.join(GROUPS)}")
    return name


def _spell_out_ranges(value: Any) -> list[Any]:
    layers: list[Any] = []
    for item in _as_list(value):
        if isinstance(item, str) and ".." in item:
            first, last = _check_order(parse_range(item))
            layers += range(first, min(last, first + MOST_LAYERS) + 1)
        else:
            layers.append(item)
    return layers


Several = Annotated[list[T], BeforeValidator(_as_list), AfterValidator(_unique)]
"""A list, one item, or items with commas between."""
Flows = Annotated[Several[Annotated[str, AfterValidator(_check_flow)]], Field(min_length=1)]
LayerRange = Annotated[
    tuple[NonNegativeInt, NonNegativeInt], BeforeValidator(_as_ends), AfterValidator(_check_order)
]
"""FIRST..LAST or [first, last], counted from 0."""
Layers = Annotated[
    Several[NonNegativeInt],
    BeforeValidator(_spell_out_ranges),
    AfterValidator(sorted),
    Field(min_length=1),
]
"""Layers and ranges of them, such as 0,8..12, as a rising list."""
GroupNames = Annotated[Several[Annotated[str, AfterValidator(_check_group)]], Field(min_length=1)]


def window_around(layer: int, size: int) -> range:
    """So many layers with this one in the middle. An edit leaves out those that the model lacks."""
    return range(max(layer - size // 2, 0), layer + size // 2 + 1)


def is_empty(group: Group) -> bool:
    return not (len(group.positions) or len(group.cross) or group.answer or group.last)


def refuse_linear(model: "flowbench.Model", what: str, layers: Iterable[int]) -> None:
    if linear := sorted(set(layers) & set(model.linear_layers)):
        raise UsageError(f"{what} is not defined in the linear-attention layer {linear[0]}.")


def own_sources(trace: "flowbench.Trace", flows: Iterable[str]) -> dict[str, list[str]]:
    """For a record: the flows of which the model's linear-attention layers leave rows uncut."""
    overlapping = [flow for flow in flows if not is_empty(and_(*trace.flow(flow)))]
    return {"own_sources": overlapping} if overlapping and trace.model.linear_layers else {}


def own_sources_note(record: Record) -> str:
    if not (flows := record.found.get("own_sources")):
        return ""
    return f" Linear-attention layers cannot cut a row from itself, as {' and '.join(flows)} would."


def check_below(count: int, what: str, *indices: int) -> None:
    if max(indices, default=0) >= count:
        raise UsageError(f"There is no {what} {max(indices)}: this model has 0 to {count - 1}.")


def with_rows(model: "flowbench.Model", groups: Iterable[str]) -> list[str]:
    """These groups, but for the picture where it lies in cross-attention and has no rows."""
    return [name for name in groups if name != "image" or not model.cross_layers]
