"""The models and samples that the benchmarks run on."""

import sys
from dataclasses import replace
from pathlib import Path

import flowbench
from flowbench import Media, Sample
from flowbench.host.registry import registry
from flowbench.model.checkpoint import DEFAULT_MODEL, Checkpoint
from flowbench_tasks import Pope
from flowbench_tasks.demo import PHOTOS

UNTILED, TILED = {"do_image_splitting": False}, {"size": {"longest_edge": 1024}}
CAT = Sample("cat", (Media.picture(PHOTOS / "cat.jpg"),), "Describe the image in one sentence.")
STORY = "In this image a tabby cat with green eyes looks past the camera at something far away. "
WIDTHS = {
    "LLaVA-1.5-7B": ("llava", 4096, 11008, 32, 32, 32064),
    "Qwen2.5-VL-7B": ("qwen2_5_vl", 3584, 18944, 28, 4, 152064),
}


def smolvlm(options, settings, name=DEFAULT_MODEL):
    return flowbench.load_model(name, device=options.device, dtype=options.dtype, **settings)


def answer(trace, length):
    return trace.tokens_of(STORY * length)[:length]


def pope(options, count, variant="coco"):
    """The questions of the first pictures."""
    samples = [replace(s, max_new_tokens=8) for s in Pope(variant=variant).samples(options.pope)]
    return sorted(samples, key=lambda sample: sample.media[0].key)[:count]


def tiny_models():
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    import tiny_models

    return tiny_models


def wide(name, options):
    """Random weights at a 7B model's language widths, behind a tiny vision tower of 324 patches."""
    import torch
    import transformers

    family, hidden, intermediate, heads, key_heads, vocabulary = WIDTHS[name]
    config, processor = tiny_models().FAMILIES[family]()
    language = config.text_config
    language.update(
        {
            "hidden_size": hidden,
            "intermediate_size": intermediate,
            "num_attention_heads": heads,
            "num_key_value_heads": key_heads,
            "head_dim": 128,
            "vocab_size": vocabulary,
            "num_hidden_layers": options.layers,
        }
    )
    adapter = registry().models[family]()
    if family == "llava":
        config.vision_config.image_size = 144
        processor.image_processor = transformers.CLIPImageProcessor(
            size={"shortest_edge": 144}, crop_size=144
        )
    else:
        config.vision_config.out_hidden_size = hidden
        language.layer_types = ["full_attention"] * options.layers
        language.rope_parameters["mrope_section"] = [16, 24, 24]
        adapter = type(adapter)(max_pixels=340 * 16 * 16)
    torch.manual_seed(0)
    with torch.device(options.device or "cpu"):
        module = transformers.AutoModelForImageTextToText.from_config(
            config, dtype=options.dtype or "float32"
        )
    return flowbench.Model(module, processor, Checkpoint(name, adapter, "random"))
