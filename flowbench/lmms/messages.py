"""From lmms-eval's chat messages to a sample."""

import mimetypes
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from PIL import Image

from flowbench.errors import SampleError, UsageError
from flowbench.inputs.media import Clip, Media
from flowbench.inputs.sample import Sample, Turn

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
    """Messages of one role in a row are one turn. A last one of the model's starts its reply."""
    system, media, before, earlier = [], list[Media](), [], list[Turn]()
    prompt, reply = "", None
    for index, (role, part) in enumerate(_parts(read())):
        if role not in ("system", "user", "assistant") or (
            role != "user" and part["type"] != "text"
        ):
            raise UsageError(f"flowbench cannot show a model the {part['type']} of a {role} turn.")
        if role == "system":
            system.append(part["text"])
            continue
        if role == "assistant":
            reply = (reply or "") + part["text"]
            continue
        if reply is not None:
            earlier.append(Turn(prompt, reply, len(media) - sum(t.n_media for t in earlier)))
            prompt, reply = "", None
        if part["type"] == "text":
            # Some tasks mark a picture's place in their text, and send the picture too.
            prompt += part["text"].replace("<image>", "")
        else:
            media.append(_media(part, partial(_read_picture, read, index), frames))
            before.append(prompt)
            prompt = ""
    return Sample(
        sample_id,
        tuple(media),
        prompt,
        reply_start=reply or "",
        system="\n".join(system) or None,
        before=tuple(before) if any(before) else (),
        earlier=tuple(earlier),
    )


def _parts(messages: Messages) -> list[tuple[str, Mapping[str, Any]]]:
    """Each part of each message, after its role."""
    parts: list[tuple[str, Mapping[str, Any]]] = []
    for role, content in ((message["role"], message["content"]) for message in messages):
        own = [{"type": "text", "text": content}] if isinstance(content, str) else content
        parts += [(role, part) for part in own]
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
    return Media.picture(_parts(read())[index][1]["url"]).load()


def _fail(reason: str) -> Clip:
    raise SampleError(reason)
