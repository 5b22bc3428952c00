"""From a sample to token ids and pixels, by the checkpoint's own template and processor."""

import os
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from flowbench.errors import SampleError
from flowbench.inputs.geometry import Layout, Patches
from flowbench.inputs.media import Clip, Media
from flowbench.inputs.sample import BoxUnits, Sample
from flowbench.model.adapter import Adapter, Encoding, placeholder_ids

MAX_CHARACTERS = 1_000_000


def scene_key(sample: Sample) -> Hashable:
    """Equal for samples whose prompts are the same up to the end of the media."""
    return tuple(media.key for media in sample.media), sample.system, sample.before


@dataclass(frozen=True)
class Prompter:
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

    def load(self, sample: Sample) -> list[Clip]:
        """Decode the sample's media."""
        return [media.load() for media in sample.media]

    def box_units(self, encoding: Encoding, clips: Sequence[Clip]) -> BoxUnits | None:
        """How the model writes a box in the first picture, if there is one."""
        return self.adapter.box_units(encoding) if clips else None

    def text(self, sample: Sample, clips: Sequence[Clip]) -> str:
        """The whole prompt, with one marker for each picture or video."""
        if len(sample.prompt) > MAX_CHARACTERS:
            raise SampleError(f"The prompt is longer than {MAX_CHARACTERS:,} characters.")
        markers = self.processor.tokenizer.convert_ids_to_tokens(placeholder_ids(self.config))
        for marker in (*markers, getattr(self.processor, "image_token", None)):
            if marker and marker in sample.prompt:
                raise SampleError(
                    f"The question holds {marker}, which this model reads as a picture. "
                    "Take it out: the media are put before the question."
                )
        if len(clips) > 1 and any(clip.is_video for clip in clips):
            raise SampleError("A sample has pictures or one video, not both or several videos.")
        if self._splits(clips):
            frames = tuple(Media("frame", lambda: clips[0]) for _ in clips[0].frames)
            before = sample.before and (*sample.before, *[""] * (len(frames) - 1))
            sample = replace(sample, media=frames, before=before)
        return continued(self.adapter.render(self.processor, sample), sample.reply_start)

    def example(self, sample: Sample) -> str:
        """The chat template around a sample's prompt, for the record. No file is read for it."""
        pictures = tuple(replace(media, is_video=False) for media in sample.media)
        plain = replace(sample, media=pictures, system=None)
        return continued(self.adapter.render(self.processor, plain), sample.reply_start)

    def encode(self, text: str, clips: Sequence[Clip]) -> Encoding:
        if self._splits(clips):
            clips = [Clip((frame,)) for frame in clips[0].frames]
        inputs = self.adapter.process(self.processor, text, clips)
        encoding = Encoding(self.config, self.processor, clips, inputs)
        self.check_length(len(encoding.ids))
        return encoding

    def locate(self, encoding: Encoding, clips: Sequence[Clip]) -> Layout:
        if not clips:
            none = np.zeros((0, 4), dtype=int)
            return Layout(Patches(none[:, 0], none[:, 0], none[:, :2], none, none[:, :3]), ())
        layout = self.adapter.locate(encoding)
        if not self._splits(clips):
            return layout
        frame = layout.patches.media
        patches = replace(layout.patches, media=0 * frame, frames=np.column_stack([frame, frame]))
        return replace(layout, patches=patches)

    def closing_token(self) -> int | None:
        """The special token with which the chat template ends the model's turn, if it has one."""
        turns = [
            {"role": role, "content": [{"type": "text", "text": text}]}
            for role, text in (("user", "Well?"), ("assistant", "ZEBRA"))
        ]
        after = self.processor.apply_chat_template(turns).partition("ZEBRA")[2].lstrip()
        added = self.processor.tokenizer.get_added_vocab().items()
        return next(
            (token for text, token in added if text.strip() and after.startswith(text)), None
        )

    def check_length(self, n_tokens: int) -> None:
        if n_tokens >= self.limit:
            raise SampleError(
                f"The prompt has {n_tokens:,} tokens, and the model's limit is {self.limit:,} with "
                "the reply. Use a shorter question, fewer frames, or fewer tiles (-M)."
            )

    def tokens(self, text: str) -> list[int]:
        return list(self.processor.tokenizer.encode(text, add_special_tokens=False))

    def spell(self, tokens: Sequence[int], *, special: bool = False) -> str:
        return str(
            self.processor.tokenizer.decode(
                tokens, skip_special_tokens=not special, clean_up_tokenization_spaces=False
            )
        )

    def retokenize_tail(self, tail: list[int], old: str, new: str) -> list[int] | None:
        """The ids from the last placeholder on, `tail`, were the prompt `new` and not `old`.

        This spares the processor its work on the pixels. It is None where it might not be exact.
        """
        if new == old:
            return tail
        common = len(os.path.commonprefix([old, new]))  # noqa: RUF071 (these are not paths)
        spelt = self.spell(tail, special=True)
        kept = spelt.removesuffix(old[common:])
        if kept + old[common:] != spelt or self.tokens(spelt) != tail:
            return None
        retold = self.tokens(kept + new[common:])
        return retold if kept and retold[:1] == tail[:1] else None

    @property
    def takes_video(self) -> bool:
        return hasattr(self.processor, "video_processor")

    def _splits(self, clips: Sequence[Clip]) -> bool:
        """Whether a video has to go in as separate pictures."""
        is_video = bool(clips) and clips[0].is_video
        return is_video and (self.adapter.video_as_pictures or not self.takes_video)


def continued(prompt: str, words: str) -> str:
    """A prompt with the model's next words. After "ASSISTANT:" they begin with a space."""
    joined = not words or prompt[-1:].isspace() or words[0].isspace()
    return prompt + ("" if joined else " ") + words
