"""What a model family supplies. The defaults suit most; `locate` is the family's own."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from flowbench.engine.feed import Feed
from flowbench.inputs.geometry import Layout
from flowbench.inputs.media import Clip
from flowbench.inputs.options import Plugin
from flowbench.inputs.sample import BoxUnits, Sample


@dataclass(frozen=True)
class Encoding:
    """One prompt, as the checkpoint's processor encoded it."""

    config: Any
    processor: Any
    clips: Sequence[Clip]
    inputs: Mapping[str, Any]
    """The processor's output, with a batch axis of 1."""

    @property
    def ids(self) -> NDArray[np.int64]:
        return np.asarray(self.inputs["input_ids"][0])

    @property
    def placeholders(self) -> NDArray[np.intp]:
        """The positions of the tokens that stand for a picture or a video."""
        return np.flatnonzero(np.isin(self.ids, placeholder_ids(self.config)))


def placeholder_ids(config: Any) -> list[int]:
    ids = (getattr(config, key, None) for key in ("image_token_id", "video_token_id"))
    return [token for token in ids if token is not None]


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


class Capability(StrEnum):
    """What a probe may need of a model, and a family may lack."""

    PATCH_STATES = "patch_states"
    """The patches are rows of the decoder, with a hidden state in each layer."""
    FREE_ORDER = "free_order"
    """Rows can be dropped, or be given other positions, in every layer."""


@dataclass(frozen=True)
class Conversion:
    """How to read a checkpoint that is in another layout than transformers'."""

    config: Any
    processor: Any
    names: Mapping[str, str]
    """From a pattern in a stored weight's name to what replaces it."""
    complete: Callable[[Any, set[str]], set[str]]
    """Finishes the loaded module, given its missing weights. Returns those still missing."""


class Adapter(Plugin):
    """Tells flowbench what is particular to one family. Its fields are the `-M` options."""

    model_types: ClassVar[tuple[str, ...]]
    """The values of `model_type` in config.json that it serves."""
    lacks: ClassVar[Mapping[Capability, str]] = {}
    """What the family cannot do, and why."""
    batches_pictures: ClassVar[bool] = False
    """Whether several prompts' tensors, joined on their first axis, are a batch for the model."""
    packs_windows: ClassVar[bool] = False
    """Whether the tower's `...VisionAttention` hands its windows to flash attention in one call."""
    reasoning_marks: ClassVar[tuple[str, str]] = ("<think>", "</think>")
    """What the model opens and closes its reasoning with."""

    revision: str | None = None
    """The checkpoint's branch, tag or commit on the hub."""
    video_as_pictures: bool = False
    """Send a video's frames as separate pictures, as a family without video always does."""
    thinking: bool = False
    """Let a thinking model reason before it answers. Raise -T max_new_tokens with it."""
    quantize: Literal["4bit", "8bit"] | None = None
    """Load the language layers in so many bits, with bitsandbytes."""
    base: str | None = None
    """For a LoRA folder, the model under it, in place of the one that it names."""

    def check_checkpoint(self, config: Mapping[str, Any]) -> str | None:
        """Given config.json, refuse what cannot be loaded, or name a layout for `convert`."""
        return None

    def convert(
        self, place: str, config: Mapping[str, Any], source: Mapping[str, Any]
    ) -> Conversion | None:
        """For another layout. `place` and the keywords `source` are for `from_pretrained`."""
        return None

    def most_frames(self, config: Mapping[str, Any]) -> int | None:
        """Given config.json, how many frames fit the context. It lowers a task's default."""
        return None

    def frame_side(self, config: Any) -> int | None:
        """The longest side of a frame that is sent as a picture."""
        return None

    def render(self, processor: Any, sample: Sample) -> str:
        """The prompt's text up to the model's turn, with a marker for each of the media."""
        turns = [] if sample.system is None else [("system", [_text(sample.system)])]
        for indices, prompt, reply in sample.turns:
            content = []
            for index in indices:
                if sample.before and sample.before[index]:
                    content.append(_text(sample.before[index]))
                content.append({"type": "video" if sample.media[index].is_video else "image"})
            turns.append(("user", [*content, _text(prompt)]))
            if reply is not None:
                turns.append(("assistant", [_text(reply)]))
        messages = [{"role": role, "content": content} for role, content in turns]
        settings = {"add_generation_prompt": True}
        if "enable_thinking" in str(processor.chat_template):
            settings["enable_thinking"] = self.thinking
        return str(processor.apply_chat_template(messages, **settings))

    def process(self, processor: Any, text: str, clips: Sequence[Clip]) -> Mapping[str, Any]:
        """The keywords of the stock model's forward pass, as tensors with a batch axis of 1."""
        # Some templates write the opening token themselves, and it must not stand twice.
        opened = text.startswith(processor.tokenizer.bos_token or ())
        arguments: dict[str, Any] = {"text": [text], "add_special_tokens": not opened}
        if clips and clips[0].is_video:
            arguments["videos"] = [[np.stack([np.asarray(frame) for frame in clips[0].frames])]]
            arguments["videos_kwargs"] = self.video_settings(processor) | {
                "do_sample_frames": False,
                "video_metadata": [clips[0].metadata()],
            }
        elif clips:
            arguments["images"] = [[clip.frames[0] for clip in clips]]
            arguments["images_kwargs"] = self.picture_settings(processor)
        return dict(processor(**arguments, return_tensors="pt"))

    def picture_settings(self, processor: Any) -> dict[str, Any]:
        """The image processor's keywords. By default, the family's own options that were given."""
        return self.model_dump(exclude=set(Adapter.model_fields), exclude_none=True)

    def video_settings(self, processor: Any) -> dict[str, Any]:
        """The video processor's keywords."""
        return {}

    def locate(self, encoding: Encoding) -> Layout:
        """Find the patches of a prompt that has media."""
        raise NotImplementedError

    def feed(self, feed: Feed, arguments: Mapping[str, Any], encoding: Encoding) -> Feed:
        """Add what the decoder gets beside embeddings and positions, out of its `arguments`."""
        return feed

    def unbatch(
        self, arguments: Mapping[str, Any], encodings: Sequence[Encoding]
    ) -> Sequence[Mapping[str, Any]]:
        """Split what `feed` reads of a batch's `arguments` into what each prompt gives alone."""
        return [{}] * len(encodings)

    def cross_layers(self, config: Any) -> Sequence[int]:
        """The decoder's cross-attention layers."""
        return ()

    def box_units(self, encoding: Encoding) -> BoxUnits:
        """How the family writes a box in the first picture. By default, from 0 to 1."""
        return BoxUnits.up_to(1, encoding.clips[0].size)
