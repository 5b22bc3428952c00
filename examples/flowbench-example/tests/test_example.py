import pytest
import transformers
from flowbench_example import Colours, Halves

import flowbench
from flowbench.testing import check_model, check_probe, check_task, save_tiny, tiny_tokenizer

TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {% for c in m.content %}"
    "{{ c.text if c.type == 'text' else '<|vision_start|><|image_pad|>' }}"
    "{% endfor %}</s>{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """The real Qwen2-VL classes, tiny and with random weights."""
    marks = {"image": "<|image_pad|>", "video": "<|video_pad|>", "vision_start": "<|vision_start|>"}
    tokenizer = tiny_tokenizer(**{f"{name}_token": mark for name, mark in marks.items()})
    processor = transformers.Qwen2VLProcessor(
        transformers.Qwen2VLImageProcessor(size={"shortest_edge": 3136, "longest_edge": 50176}),
        tokenizer,
        transformers.Qwen2VLVideoProcessor(),
        chat_template=TEMPLATE,
    )
    config = transformers.Qwen2VLConfig(
        text_config={
            "vocab_size": len(tokenizer),
            "hidden_size": 48,
            "intermediate_size": 64,
            "num_hidden_layers": 4,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "rope_parameters": {"rope_type": "default", "mrope_section": [2, 2, 2]},
        },
        vision_config={"depth": 1, "embed_dim": 16, "num_heads": 2, "hidden_size": 48},
        **{f"{name}_token_id": tokenizer.convert_tokens_to_ids(m) for name, m in marks.items()},
    )
    return flowbench.load_model(save_tiny(config, processor, tmp_path_factory.mktemp("qwen2_vl")))


def test_the_adapter_conforms(model):
    assert [check for check in check_model(model) if not check.passed] == []


def test_the_task_conforms():
    assert len(check_task(Colours())) == 6


def test_the_probe_answers_under_both_halves(model):
    records = check_probe(Halves(), model, check_task(Colours(max_new_tokens=4)))
    assert list(records[0].conditions) == ["without left", "without right"]
