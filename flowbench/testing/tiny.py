"""Tiny random checkpoints on real model classes, and pictures to show them."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoModelForImageTextToText, PreTrainedTokenizerFast

from flowbench.inputs.media import Clip, Media
from flowbench.model.adapter import placeholder_ids


def tiny_tokenizer(
    special: Iterable[str] = (), *, bos: str | None = None, eos: str = "</s>", **named: str
) -> Any:
    """A token for each byte, and the special ones. `named` are such as `image_token="<image>"`."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(list(special))
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token=bos,
        add_bos_token=bos is not None,
        eos_token=eos,
        pad_token="<pad>",
        extra_special_tokens=named,
    )


@torch.no_grad()
def save_tiny(config: Any, processor: Any, folder: Path) -> Path:
    """Save a model in which every weight matters.

    The stock initialisation leaves some gates and projectors at 0, where no check could fail.
    """
    model = AutoModelForImageTextToText.from_config(config)
    random = torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        noise = torch.randn(weight.shape, generator=random)
        if weight.ndim > 1:
            n_inputs = weight[0].numel() if ".experts." not in name else weight.shape[-1]
            weight.copy_(noise / n_inputs**0.5)
        else:
            weight.copy_(0.1 * noise + (0 if name.endswith("bias") else 1))
    # A reply that held a placeholder could not be put through the stock model again.
    model.get_output_embeddings().weight[placeholder_ids(config)] = 0
    model.generation_config.eos_token_id = processor.tokenizer.eos_token_id
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def noise_picture(width: int, height: int, seed: int = 0) -> Media:
    """Blotches of colour, which survive being scaled."""
    colours = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), dtype=np.uint8)
    return Media.picture(Image.fromarray(colours).resize((width, height), Image.Resampling.BICUBIC))


def noise_video(width: int, height: int, n_frames: int, seed: int = 0, gap: float = 1.0) -> Media:
    """Frames of `noise_picture`, `gap` seconds apart."""
    frames = tuple(noise_picture(width, height, seed + n).load().frames[0] for n in range(n_frames))
    clip = Clip(frames, tuple(gap * number for number in range(n_frames)))
    return Media(f"noise {width} {height} {n_frames} {seed} {gap}", lambda: clip, is_video=True)
