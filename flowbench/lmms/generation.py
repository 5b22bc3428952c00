"""From lmms-eval's generation settings to a sample's."""

from collections.abc import Mapping
from typing import Any

from flowbench.errors import UsageError

MAX_NEW_TOKENS = 1024
"""The longest reply, where the task sets no limit."""
_DEFAULT_STOP = ["\n\n"]
"""What lmms-eval gives a task that sets none. Its own models for our families do not stop there."""
_GREEDY = {
    "do_sample": False,
    "num_beams": 1,
    "repetition_penalty": 1,
    "image_aspect_ratio": "original",
}
_NO_EFFECT = {"top_p", "top_k", "seed", "use_cache"}


def generation(settings: Mapping[str, Any], *, greedy: bool = False) -> dict[str, Any]:
    """A sample's `max_new_tokens` and `stop`. Other settings are refused, unless `greedy`."""
    others = dict(settings)
    limit = int(others.pop("max_new_tokens", MAX_NEW_TOKENS))
    until, more_stops = (_listed(others.pop(key, None)) for key in ("until", "stop_sequences"))
    stops = more_stops if until == _DEFAULT_STOP else until + more_stops
    # A temperature asks for sampling only where `do_sample` does not say otherwise.
    if "do_sample" in others or not others.get("temperature"):
        others.pop("temperature", None)
    refused = [
        f"{key}={value}"
        for key, value in others.items()
        if key not in _NO_EFFECT and value not in (None, _GREEDY.get(key))
    ]
    if refused and not greedy:
        raise UsageError(
            f"flowbench decodes greedily, and cannot honour {', '.join(refused)}. To decode "
            "greedily all the same, add greedy=true to --model_args, or for flowbench eval to -T."
        )
    return {"max_new_tokens": limit, "stop": tuple(filter(None, stops))}


def _listed(texts: str | list[str] | None) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts or ())
