from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from PIL import Image

from flowbench import Adapter, BoxUnits, Clip, Conversion, Encoding, Layout, Sample, View, strip
from flowbench_plugins.models import llava_original

VICUNA = (
    "A chat between a curious user and an artificial intelligence assistant. "
    "The assistant gives helpful, detailed, and polite answers to the user's questions."
)
ROOM_FOR_TEXT = 400
"""Tokens that a video leaves for the question and the reply."""


class Llava(Adapter):
    """LLaVA-1.5, in transformers' layout or in its authors'."""

    name = "llava"
    model_types = ("llava", "llava_llama")
    batches_pictures = True

    do_pad: bool | None = None
    """Pad a picture to a square, as the original code does, in place of cropping its centre."""
    prompt: Literal["chat", "aif", "vicuna"] = "chat"
    """The chat template; that after the original code's system prompt; or AIF's one line."""

    def check_checkpoint(self, config: Mapping[str, Any]) -> str | None:
        if not llava_original.is_original(config):
            return None
        llava_original.check_original(config)
        return f"LLaVA's original, with the tower of {config['mm_vision_tower']}"

    def convert(
        self, place: str, config: Mapping[str, Any], source: Mapping[str, Any]
    ) -> Conversion | None:
        is_original = llava_original.is_original(config)
        return llava_original.converted(place, config, source) if is_original else None

    def most_frames(self, config: Mapping[str, Any]) -> int | None:
        return frames_that_fit(config, n_tiles=1)

    def render(self, processor: Any, sample: Sample) -> str:
        if self.prompt == "vicuna" and sample.system is None:
            sample = replace(sample, system=VICUNA)
        if self.prompt != "aif":
            return super().render(processor, sample)
        text = f"{sample.system} " if sample.system else ""
        for indices, prompt, reply in sample.turns:
            pictures = f"{processor.image_token} " * len(indices)
            before = sample.before[indices.start : indices.stop]
            text += f"USER: {pictures}{' '.join(filter(None, [*before, prompt]))} ASSISTANT:"
            text += "" if reply is None else f" {reply}{processor.tokenizer.eos_token}"
        return text.lstrip()

    def picture_settings(self, processor: Any) -> dict[str, Any]:
        # CLIP's image processor, which the llava-hf checkpoints name, cannot pad to a square.
        return {"do_pad": False}

    def process(self, processor: Any, text: str, clips: Any) -> Any:
        if self._pads(processor):
            colour = tuple(int(255 * mean) for mean in processor.image_processor.image_mean)
            clips = [Clip((_on_square(clip.frames[0], colour),)) for clip in clips]
        return super().process(processor, text, clips)

    def locate(self, encoding: Encoding) -> Layout:
        side, pads = patches_a_side(encoding.config), self._pads(encoding.processor)
        views = [
            padded_square(clip.size, side)
            if pads
            else centre_crop(clip.size, side, encoding.processor.image_processor)
            for clip in encoding.clips
        ]
        return Layout.of(encoding.placeholders, [[view] for view in views])

    def box_units(self, encoding: Encoding) -> BoxUnits:
        """From 0 to 1 over what the model sees: the padded square, or the crop."""
        box = self.locate(encoding).patches
        first = box.box[box.media == 0]
        (left, top), (right, bottom) = first[0, :2], first[-1, 2:]
        return BoxUnits(right - left, bottom - top, left, top)

    def _pads(self, processor: Any) -> bool:
        default = getattr(processor.image_processor, "do_pad", False)
        return bool(default if self.do_pad is None else self.do_pad)


def frames_that_fit(config: Mapping[str, Any], n_tiles: int) -> int:
    """From config.json, which may leave out what is as in LLaVA-1.5."""
    vision, language = config.get("vision_config", {}), config.get("text_config", config)
    side = vision.get("image_size", 336) // vision.get("patch_size", 14)
    room = language.get("max_position_embeddings", 4096) - ROOM_FOR_TEXT
    return int(max(room // (n_tiles * side * (side + 1)), 1))


def patches_a_side(config: Any) -> int:
    return int(config.vision_config.image_size // config.vision_config.patch_size)


def covered(config: Any) -> float:
    """The share of a tile's side that patches cover: 27 of 14 pixels leave 6 of 384 unseen."""
    vision = config.vision_config
    return float(patches_a_side(config) * vision.patch_size / vision.image_size)


def centre_crop(size: tuple[int, int], side: int, processor: Any, **order: Any) -> View:
    """The shorter edge is scaled to the processor's size, and the middle is kept."""
    crop, edge = processor.crop_size["height"], processor.size["shortest_edge"]
    strips = []
    for length in size:
        scaled = int(edge * length / min(size))
        start = (scaled - crop) // 2
        strips.append(strip(side, start + crop, start) * length / scaled)
    return View(strips[0], strips[1], **order)


def padded_square(size: tuple[int, int], side: int, share: float = 1.0, **order: Any) -> View:
    xs, ys = (strip(side, max(size) * share) - (max(size) - length) // 2 for length in size)
    return View(xs, ys, **order)


def _on_square(picture: Image.Image, colour: tuple[int, ...]) -> Image.Image:
    side = max(picture.size)
    square = Image.new("RGB", (side, side), colour)
    square.paste(picture, ((side - picture.width) // 2, (side - picture.height) // 2))
    return square
