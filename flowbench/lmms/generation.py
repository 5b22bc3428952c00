"""Between lmms-eval's generation settings and a sample's."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from pydantic import ValidationError

from flowbench.engine.decoding_settings import GREEDY, Decoding
from flowbench.errors import UsageError
from flowbench.inputs.options import describe_faults

MAX_NEW_TOKENS = 1024
"""The longest reply, where the task sets no limit."""
_DEFAULT_STOP = ["\n\n"]
"""What lmms-eval gives a task that sets none. Its own models for our families do not stop there."""
_OF_DRAWS = ("temperature", "top_p", "top_k", "min_p", "seed")
_NO_EFFECT = (("image_aspect_ratio", "original"), ("use_cache", True), ("use_cache", False))


def generation(settings: Mapping[str, Any], *, greedy: bool = False) -> dict[str, Any]:
    """A sample's `max_new_tokens`, `stop` and `decoding`. `greedy` sets aside all the rest."""
    others = {key: value for key, value in settings.items() if value is not None}
    limit = int(others.pop("max_new_tokens", MAX_NEW_TOKENS))
    until, more_stops = (_listed(others.pop(key, None)) for key in ("until", "stop_sequences"))
    stops = more_stops if until == _DEFAULT_STOP else until + more_stops
    decoding = GREEDY if greedy else _decoding(others)
    return {"max_new_tokens": limit, "stop": tuple(filter(None, stops)), "decoding": decoding}


def generation_kwargs(limit: int, decoding: Decoding) -> dict[str, Any]:
    """The other way, for a task's config."""
    given = asdict(decoding).items() - asdict(GREEDY).items()
    plain = {"do_sample": decoding.temperature > 0, "temperature": 0, "until": []}
    return {"max_new_tokens": limit, **plain, **dict(sorted(given))}


def _decoding(settings: dict[str, Any]) -> Decoding:
    of_draws = {key: settings.pop(key) for key in _OF_DRAWS if key in settings}
    # A temperature asks for draws only where `do_sample` does not say otherwise.
    draws = settings.pop("do_sample", "temperature" in of_draws) and of_draws.get("temperature", 1)
    given: dict[str, Any] = {"temperature": 1.0} | of_draws if draws else {}
    if given.get("top_k") == -1:  # vLLM's way to say "all"
        del given["top_k"]
    given |= {key: settings.pop(key) for key in asdict(GREEDY) if key in settings}
    if given.get("num_beams", 1) == 1:
        given.pop("length_penalty", None)
    if refused := [f"{key}={v}" for key, v in settings.items() if (key, v) not in _NO_EFFECT]:
        raise UsageError(
            f"flowbench cannot honour {', '.join(refused)}. To set that aside and decode "
            "greedily, add greedy=true to --model_args, or for flowbench eval to -T."
        )
    try:
        return Decoding(**given)
    except ValidationError as error:
        raise UsageError(f"Wrong generation setting: {describe_faults(error, given)}") from None


def _listed(texts: str | list[str] | None) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts or ())
