"""From a sample to token ids and pixels, by the checkpoint's own template and processor."""

import os
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from flowbench.errors import SampleError
from flowbench.inputs.geometry import Layout, Patches
from flowbench.inputs.media import Clip, Media
from flowbench.inputs.sample import BoxUnits, Sample, Turn
from flowbench.model.adapter import Adapter, Encoding, placeholder_ids
from flowbench.model.control_tokens import ControlTokens
from flowbench.model.reasoning import Reasoning
from flowbench.model.video_length import length_if_too_long

MAX_CHARACTERS = 1_000_000


def scene_key(sample: Sample) -> Hashable:
    """Equal for samples whose prompts are the same up to the end of the media."""
    n_media = len(sample.media)
    leading = tuple(turn for turn in sample.turns[:-1] if turn[0].stop < n_media)
    return tuple(media.key for media in sample.media), sample.system, sample.before, leading


@dataclass(frozen=True)
class Prompter:
    """Runs the processor, which is not safe to share: give each thread a copy."""

    adapter: Adapter
    processor: Any
    config: Any

    @property
    def limit(self) -> int:
        """The most tokens that the model was made for."""
        config = self.config.get_text_config()
        rope = getattr(config, "rope_parameters", None) or {}
        stretch = rope["factor"] if rope.get("rope_type") == "linear" else 1
        return int(config.max_position_embeddings * stretch)

    @property
    def takes_video(self) -> bool:
        """Whether the processor has an input for video."""
        return hasattr(self.processor, "video_processor")

    def load(self, sample: Sample) -> list[Clip]:
        """Decode the sample's media, unless it is plain beforehand that the prompt cannot fit."""
        self._check_sample(sample)
        for media in sample.media:
            if media.outline is not None:
                self._check_video_fits(sample, self._shrunk(media.outline()))
        return [self._shrunk(media.load()) for media in sample.media]

    def text(self, sample: Sample, clips: Sequence[Clip]) -> str:
        """The whole prompt, with one marker for each picture or video.

        A control token in the sample's own text is escaped by invisible characters, which
        `encode` and `tokens` take out again.
        """
        self._check_sample(sample)
        escape = self._control_tokens.escape
        sample = replace(
            sample,
            prompt=escape(sample.prompt),
            system=sample.system and escape(sample.system),
            before=tuple(map(escape, sample.before)),
            earlier=tuple(
                Turn(escape(t.prompt), escape(t.reply), t.n_media) for t in sample.earlier
            ),
        )
        if self._sends_frames_as_pictures(clips):
            frames = tuple(Media("frame", lambda: clips[0]) for _ in clips[0].frames)
            before = sample.before and (*sample.before, *[""] * (len(frames) - 1))
            earlier = tuple(replace(t, n_media=t.n_media * len(frames)) for t in sample.earlier)
            sample = replace(sample, media=frames, before=before, earlier=earlier)
        text = self.adapter.render(self.processor, sample)
        if not all(turn.prompt.strip() in text for turn in sample.earlier):
            raise SampleError(
                f"The prompt that {self.adapter.name} writes leaves out the earlier turns."
            )
        return continued(self.reasoning.settled(text, sample), sample.reply_start)

    def example(self, sample: Sample) -> str:
        """The chat template around a sample's prompt, for the record. No file is read for it."""
        pictures = tuple(replace(media, is_video=False) for media in sample.media)
        plain = replace(sample, media=pictures, system=None)
        text = self.reasoning.closed_if_off(self.adapter.render(self.processor, plain))
        return continued(text, sample.reply_start)

    def closing_words(self, sample: Sample) -> str:
        """What stands between the sample's question and the reply."""
        return self.example(replace(sample, prompt="ZEBRA")).rpartition("ZEBRA")[2]

    def encode(self, text: str, clips: Sequence[Clip]) -> Encoding:
        """Run the processor. The encoding's clips have the size of their frames, as it saw them."""
        encoding = self._process(text, clips)
        self.check_length(len(encoding.ids))
        return encoding

    def locate(self, encoding: Encoding, clips: Sequence[Clip]) -> Layout:
        """Find the patches, with their boxes in the pixels of the originals."""
        if not clips:
            return Layout(Patches.none(), ())
        layout = self.adapter.locate(encoding)
        patches = layout.patches
        if self._sends_frames_as_pictures(clips):
            frame = patches.media
            patches = replace(patches, media=0 * frame, frames=np.column_stack([frame, frame]))
        scales = np.tile([clip.scale for clip in clips], 2)  # [media, 4]
        return replace(layout, patches=replace(patches, box=patches.box * scales[patches.media]))

    def box_units(self, encoding: Encoding, clips: Sequence[Clip]) -> BoxUnits | None:
        """How the model writes a box in the first picture, if there is one."""
        if not clips:
            return None
        units, (x, y) = self.adapter.box_units(encoding), clips[0].scale
        return replace(units, x=units.x * x, y=units.y * y, left=units.left * x, top=units.top * y)

    def closing_token(self) -> int | None:
        """The special token with which the chat template ends the model's turn, if it has one."""
        turns = [
            {"role": role, "content": [{"type": "text", "text": text}]}
            for role, text in (("user", "Well?"), ("assistant", "ZEBRA"))
        ]
        after_reply = self.processor.apply_chat_template(turns).partition("ZEBRA")[2].lstrip()
        added = self.processor.tokenizer.get_added_vocab().items()
        return next(
            (token for text, token in added if text.strip() and after_reply.startswith(text)), None
        )

    def check_length(self, n_tokens: int) -> None:
        """Refuse a prompt that leaves no room for a reply."""
        if n_tokens >= self.limit:
            raise self._too_long(f"{n_tokens:,}")

    def tokens(self, text: str) -> list[int]:
        """The ids of a text, with no opening token added."""
        tokenizer = self._control_tokens.processor_for(text).tokenizer
        return list(tokenizer.encode(text, add_special_tokens=False))

    def spell(self, tokens: Sequence[int], *, special: bool = False) -> str:
        """The text of these ids. Special tokens are left out unless `special`."""
        return str(
            self.processor.tokenizer.decode(
                list(tokens), skip_special_tokens=not special, clean_up_tokenization_spaces=False
            )
        )

    def retokenize_tail(self, tail: list[int], old: str, new: str) -> list[int] | None:
        """The ids of the prompt `new` from its last placeholder on, given those of `old`.

        This spares the processor its work on the pixels. It is None where it might not be exact.
        """
        if new == old:
            return tail
        n_common = len(os.path.commonprefix([old, new]))  # noqa: RUF071 (these are not paths)
        tail_text = self.spell(tail, special=True)
        shared_text = tail_text.removesuffix(old[n_common:])
        if shared_text + old[n_common:] != tail_text or self.tokens(tail_text) != tail:
            return None
        new_tail = self.tokens(shared_text + new[n_common:])
        return new_tail if shared_text and new_tail[:1] == tail[:1] else None

    @cached_property
    def reasoning(self) -> Reasoning:
        return Reasoning(self.adapter, self.processor)

    def _shrunk(self, clip: Clip) -> Clip:
        side = self._sends_frames_as_pictures([clip]) and self.adapter.frame_side(self.config)
        if not side or max(clip.frames[0].size) <= side:
            return clip
        frames = tuple(ImageOps.contain(frame, (side, side)) for frame in clip.frames)
        return replace(clip, frames=frames, original_size=clip.size)

    @cached_property
    def _control_tokens(self) -> ControlTokens:
        return ControlTokens(self.processor)

    def _process(self, text: str, clips: Sequence[Clip]) -> Encoding:
        if self._sends_frames_as_pictures(clips):
            clips = [Clip((frame,)) for frame in clips[0].frames]
        # An adapter works out the tiles from a clip's size, so it must get the processor's view.
        clips = [replace(clip, original_size=None) for clip in clips]
        processor = self._control_tokens.processor_for(text)
        return Encoding(self.config, processor, clips, self.adapter.process(processor, text, clips))

    def _sends_frames_as_pictures(self, clips: Sequence[Clip]) -> bool:
        is_video = bool(clips) and clips[0].is_video
        return is_video and (self.adapter.video_as_pictures or not self.takes_video)

    def _check_sample(self, sample: Sample) -> None:
        """Refuse what can be seen to be wrong without opening a file."""
        said = [text for _, *texts in sample.turns for text in texts if text]
        if sum(map(len, (*said, sample.system or "", *sample.before))) > MAX_CHARACTERS:
            raise SampleError(f"The prompt is longer than {MAX_CHARACTERS:,} characters.")
        markers = self.processor.tokenizer.convert_ids_to_tokens(placeholder_ids(self.config))
        for marker in (*markers, getattr(self.processor, "image_token", None)):
            if marker and any(marker in text for text in said):
                raise SampleError(
                    f"The question holds {marker}, which this model reads as a picture. "
                    "Take it out: the media are put before the question."
                )
        if len(sample.media) > 1 and any(media.is_video for media in sample.media):
            raise SampleError("A sample has pictures or one video, not both or several videos.")

    def _check_video_fits(self, sample: Sample, outline: Clip) -> None:
        def count_tokens(frames: Sequence[Image.Image]) -> int:
            clips = [Clip(tuple(frames), (outline.times or ())[: len(frames)])]
            return len(self._process(self.text(sample, clips), clips).ids)

        as_pictures = self._sends_frames_as_pictures([outline])
        length = length_if_too_long(
            outline.frames, count_tokens, self.limit, as_pictures=as_pictures
        )
        if length is not None:
            raise self._too_long(f"about {round(length, -2):,.0f}")

    def _too_long(self, n_tokens: str) -> SampleError:
        return SampleError(
            f"The prompt has {n_tokens} tokens, and the model's limit is {self.limit:,} with "
            "the reply. Use a shorter question, fewer frames, or fewer tiles (-M)."
        )


def continued(prompt: str, words: str) -> str:
    """A prompt with the model's next words. After "ASSISTANT:" they begin with a space."""
    joined = not words or prompt[-1:].isspace() or words[0].isspace()
    return prompt + ("" if joined else " ") + words
