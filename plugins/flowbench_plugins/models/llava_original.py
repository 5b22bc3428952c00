"""LLaVA-1.5 in the layout of its authors' code, read as transformers' LLaVA."""

from collections.abc import Mapping
from typing import Any

from flowbench import Conversion, UsageError

IMAGE = "<image>"
NAMES = {
    r"^model\.(layers|embed_tokens|norm)\.": r"model.language_model.\1.",
    r"^model\.mm_projector\.0\.": "model.multi_modal_projector.linear_1.",
    r"^model\.mm_projector\.2\.": "model.multi_modal_projector.linear_2.",
    r"^model\.vision_tower\.vision_tower\.": "model.vision_tower.",
}
TEMPLATE = (
    "{% for m in messages %}{{ m.role.upper() + ': ' if m.role != 'system' }}"
    "{% for c in m.content if c.type == 'image' %}{{ '<image>\n' }}{% endfor %}"
    "{% for c in m.content if c.type == 'text' %}{{ c.text + ' ' }}{% endfor %}{% endfor %}"
    "{{ 'ASSISTANT:' if add_generation_prompt }}"
)
"""Writes what the template of the llava-hf checkpoints writes."""
_SUPPORTED = {
    "mm_projector_type": ("mlp2x_gelu",),
    "image_aspect_ratio": ("pad", "square", None),
    "mm_vision_select_feature": ("patch", None),
    "mm_use_im_start_end": (False, None),
}


def is_original(config: Mapping[str, Any]) -> bool:
    return "mm_vision_tower" in config


def check_original(config: Mapping[str, Any]) -> None:
    for key, supported in _SUPPORTED.items():
        if config.get(key) not in supported:
            raise UsageError(
                f"Of LLaVA's original layout only version 1.5 is read, and this config has {key}="
                f"{config.get(key)!r}. For 1.6, use its twin under llava-hf/, or convert it with "
                "transformers' script convert_llava_next_weights_to_hf.py."
            )


def converted(place: str, config: Mapping[str, Any], source: Mapping[str, Any]) -> Conversion:
    import transformers

    tower, safely = config["mm_vision_tower"], {"trust_remote_code": False}
    vision = transformers.AutoConfig.from_pretrained(tower, **safely)
    vision = getattr(vision, "vision_config", vision)
    if vision.model_type != "clip_vision_model":
        raise UsageError(f"In LLaVA's original layout the tower must be CLIP, and {tower} is not.")
    language = transformers.LlamaConfig.from_dict({**config, "model_type": "llama"})
    tokenizer = transformers.AutoTokenizer.from_pretrained(place, config=language, **source)
    tokenizer.add_special_tokens({"extra_special_tokens": [IMAGE]})
    processor = transformers.LlavaProcessor(
        transformers.AutoImageProcessor.from_pretrained(tower, **safely),
        tokenizer,
        patch_size=vision.patch_size,
        num_additional_image_tokens=1,
        vision_feature_select_strategy="default",
        chat_template=TEMPLATE,
    )
    processor.image_processor.do_pad = config.get("image_aspect_ratio") == "pad"
    whole = transformers.LlavaConfig(
        vision_config=vision,
        text_config=language,
        image_token_index=tokenizer.convert_tokens_to_ids(IMAGE),
        vision_feature_layer=config.get("mm_vision_select_layer", -2),
        tie_word_embeddings=language.tie_word_embeddings,
    )

    def complete(module: Any, missing: set[str]) -> set[str]:
        """The picture's token needs an embedding, and the frozen tower may be left out."""
        _add_rows(module, whole.image_token_id + 1)
        of_tower = {name for name in missing if ".vision_tower." in name}
        if of_tower:
            clip = transformers.CLIPVisionModel.from_pretrained(tower, use_safetensors=True)
            module.model.vision_tower.load_state_dict(clip.state_dict())
        return missing - of_tower

    return Conversion(whole, processor, NAMES, complete)


def _add_rows(module: Any, count: int) -> None:
    """To the embeddings alone, so that the model cannot write the new token."""
    import torch

    table = module.get_input_embeddings()
    rows = torch.nn.functional.pad(table.weight, (0, 0, 0, max(count - len(table.weight), 0)))
    table.weight, table.num_embeddings = torch.nn.Parameter(rows), len(rows)
