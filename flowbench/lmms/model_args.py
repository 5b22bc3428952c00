"""Shares lmms-eval's flat `--model_args` out between the probe and the adapter."""

from collections.abc import Collection, Mapping
from typing import Any

from flowbench.errors import UsageError
from flowbench.inputs.options import parse_options, unknown


def split_options(
    options: Mapping[str, Any], probe_fields: Collection[str], adapter_fields: Collection[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The probe's options and the adapter's. `P.NAME` and `M.NAME` choose where both have NAME."""
    fields = {"P": probe_fields, "M": adapter_fields}
    by_owner: dict[str, dict[str, Any]] = {"P": {}, "M": {}}
    for key, value in options.items():
        prefix, _, name = key.rpartition(".")
        owners = [owner for owner in fields if name in fields[owner] and prefix in ("", owner)]
        if not owners:
            raise UsageError(unknown("model argument", key, [*probe_fields, *adapter_fields]))
        if len(owners) > 1:
            raise UsageError(f"The probe and the model both have {key}. Write P.{key} or M.{key}.")
        if isinstance(value, str):  # lmms-eval splits on commas, so a list has semicolons
            by_owner[owners[0]] |= parse_options([f"{name}={value.replace(';', ',')}"])
        else:
            by_owner[owners[0]][name] = value
    return by_owner["P"], by_owner["M"]
