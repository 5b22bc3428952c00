"""From lmms-eval's chat messages to a sample."""

import mimetypes
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from PIL import Image

from flowbench.errors import SampleError, UsageError
from flowbench.inputs.media import Clip, Media
from flowbench.inputs.sample import Sample

Messages = Sequence[Mapping[str, Any]]
ReadMessages = Callable[[], Messages]


def user_turn(visuals: Sequence[Any] | None, text: str) -> Messages:
    """The messages of a request that has only visuals and a text."""
    content = [{"type": _kind(visual), "url": visual} for visual in visuals or ()]
    return [{"role": "user", "content": [*content, {"type": "text", "text": text}]}]


def to_sample(sample_id: str, read: ReadMessages, frames: int) -> Sample:
    """`read` is called again when a picture is needed, so that a whole split is never held.

    A document that cannot be read gives a sample that fails when it is run.
    """
    try:
        return _read_sample(sample_id, read, frames)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:  # many video tasks exit when a file is missing
        reason = f"The task cannot read this document: {error!r}"
        return Sample(sample_id, (Media(f"unreadable {sample_id}", partial(_fail, reason)),), "")


def _read_sample(sample_id: str, read: ReadMessages, frames: int) -> Sample:
    messages = read()
    system = [part["text"] for part in _parts(messages, "system")]
    if [message["role"] for message in messages if message["role"] != "system"] != ["user"]:
        raise UsageError("flowbench takes one user turn, and this task holds a conversation.")
    media, texts = [], [""]
    for index, part in enumerate(_parts(messages, "user")):
        if part["type"] == "text":
            # Some tasks mark a picture's place in their text, and send the picture too.
            texts[-1] += part["text"].replace("<image>", "")
        else:
            media.append(_media(part, partial(_read_picture, read, index), frames))
            texts.append("")
    *before, prompt = texts
    return Sample(
        sample_id,
        tuple(media),
        prompt,
        system="\n".join(system) or None,
        before=tuple(before) if any(before) else (),
    )


def _parts(messages: Messages, role: str) -> list[Mapping[str, Any]]:
    parts: list[Mapping[str, Any]] = []
    for content in (message["content"] for message in messages if message["role"] == role):
        parts += [{"type": "text", "text": content}] if isinstance(content, str) else content
    return parts


def _kind(visual: Any) -> str:
    if isinstance(visual, str):
        return (mimetypes.guess_type(visual)[0] or "video").partition("/")[0]
    return "image" if isinstance(visual, Image.Image) else type(visual).__name__


def _media(part: Mapping[str, Any], read_picture: Callable[[], Clip], frames: int) -> Media:
    source = part["url"]
    if part["type"] == "image" and isinstance(source, Image.Image):
        return Media(Media.picture(source).key, read_picture)
    if part["type"] in ("image", "video") and isinstance(source, str):
        return Media.picture(source) if part["type"] == "image" else Media.video(source, frames)
    what = f"{part['type']} ({type(source).__name__})"
    raise UsageError(f"flowbench takes pictures and whole video files, not {what}.")


def _read_picture(read: ReadMessages, index: int) -> Clip:
    return Media.picture(_parts(read(), "user")[index]["url"]).load()


def _fail(reason: str) -> Clip:
    raise SampleError(reason)
