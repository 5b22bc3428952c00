"""Option types that several probes take."""

from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt

from flowbench import UsageError, parse_flow, parse_range

T = TypeVar("T")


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


Several = Annotated[list[T], BeforeValidator(_as_list), AfterValidator(_unique)]
"""A list, one item, or items with commas between."""
Flows = Annotated[Several[Annotated[str, AfterValidator(_check_flow)]], Field(min_length=1)]
LayerRange = Annotated[
    tuple[NonNegativeInt, NonNegativeInt], BeforeValidator(_as_ends), AfterValidator(_check_order)
]
"""FIRST..LAST or [first, last], counted from 0."""


def check_below(count: int, what: str, *indices: int) -> None:
    if max(indices, default=0) >= count:
        raise UsageError(f"There is no {what} {max(indices)}: this model has 0 to {count - 1}.")
