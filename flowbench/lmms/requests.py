"""From lmms-eval's messages and generation settings to a sample."""

import mimetypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from PIL import Image

from flowbench.errors import UsageError
from flowbench.inputs.media import Media
from flowbench.inputs.sample import Sample

Messages = Sequence[Mapping[str, Any]]
MAX_NEW_TOKENS = 1024
"""Where the task sets no limit."""
_GREEDY = {
    "do_sample": False,
    "num_beams": 1,
    "repetition_penalty": 1,
    "image_aspect_ratio": "original",
}
_NO_EFFECT = {"top_p", "top_k", "seed", "use_cache"}


def generation(settings: Mapping[str, Any], *, greedy: bool = False) -> dict[str, Any]:
    """A sample's `max_new_tokens` and `stop`. Other settings are refused, unless `greedy`."""
    rest = dict(settings)
    limit = int(rest.pop("max_new_tokens", MAX_NEW_TOKENS))
    given = (rest.pop(key, None) or [] for key in ("until", "stop_sequences"))
    stop = tuple(text for texts in given for text in ([texts] if isinstance(texts, str) else texts))
    if rest.pop("temperature", 0) and "do_sample" not in rest:
        rest["temperature"] = settings["temperature"]
    refused = [
        f"{key}={value}"
        for key, value in rest.items()
        if key not in _NO_EFFECT and value not in (None, _GREEDY.get(key))
    ]
    if refused and not greedy:
        raise UsageError(
            f"flowbench decodes greedily, and cannot honour {', '.join(refused)}. To decode "
            "greedily all the same, add greedy=true to --model_args, or for flowbench eval to -T."
        )
    return {"max_new_tokens": limit, "stop": tuple(filter(None, stop))}


def user_turn(visuals: Sequence[Any] | None, text: str) -> Messages:
    """The messages of a request that has none."""
    content = [{"type": _kind(visual), "url": visual} for visual in visuals or ()]
    return [{"role": "user", "content": [*content, {"type": "text", "text": text}]}]


def to_sample(key: str, read: Callable[[], Messages], frames: int, **fields: Any) -> Sample:
    """`read` is called again when a picture is needed, so that a whole split is never held."""
    messages = read()
    system = [part["text"] for part in _parts(messages, "system")]
    if [m["role"] for m in messages if m["role"] != "system"] != ["user"]:
        raise UsageError("flowbench takes one user turn, and this task holds a conversation.")
    media, texts = [], [""]
    for index, part in enumerate(_parts(messages, "user")):
        if part["type"] == "text":
            # Some tasks mark a picture's place in their text, and send the picture too.
            texts[-1] += part["text"].replace("<image>", "")
        else:
            media.append(_media(part, lambda i=index: _parts(read(), "user")[i]["url"], frames))  # type: ignore[misc]
            texts.append("")
    *before, prompt = texts
    return Sample(
        key,
        tuple(media),
        prompt,
        system="\n".join(system) or None,
        before=tuple(before) if any(before) else (),
        **fields,
    )


def _parts(messages: Messages, role: str) -> list[Mapping[str, Any]]:
    contents = (message["content"] for message in messages if message["role"] == role)
    listed = ([{"type": "text", "text": c}] if isinstance(c, str) else c for c in contents)
    return [part for content in listed for part in content]


def _kind(visual: Any) -> str:
    if isinstance(visual, str):
        return (mimetypes.guess_type(visual)[0] or "video").partition("/")[0]
    return "image" if isinstance(visual, Image.Image) else type(visual).__name__


def _media(part: Mapping[str, Any], again: Callable[[], Any], frames: int) -> Media:
    source = part["url"]
    if part["type"] == "image" and isinstance(source, Image.Image):
        return Media(Media.picture(source).key, lambda: Media.picture(again()).load())
    if part["type"] in ("image", "video") and isinstance(source, str):
        return Media.picture(source) if part["type"] == "image" else Media.video(source, frames)
    what = f"{part['type']} ({type(source).__name__})"
    raise UsageError(f"flowbench takes pictures and whole video files, not {what}.")
