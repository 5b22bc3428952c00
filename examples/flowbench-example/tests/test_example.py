import pytest
import transformers
from flowbench_example import Colours, Halves

import flowbench
from flowbench.testing import check_model, check_probe, check_task, save_tiny, tiny_tokenizer

TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {% for c in m.content %}"
    "{{ c.text if c.type == 'text' else '[IMG]' }}"
    "{% endfor %}</s>{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """The real Mistral 3 classes, tiny and with random weights."""
    tokenizer = tiny_tokenizer(["[IMG]", "[IMG_BREAK]", "[IMG_END]"])
    processor = transformers.PixtralProcessor(
        transformers.PixtralImageProcessor(size={"longest_edge": 128}, patch_size=8),
        tokenizer,
        patch_size=8,
        spatial_merge_size=2,
        chat_template=TEMPLATE,
    )
    shape = {"hidden_size": 48, "intermediate_size": 64, "num_attention_heads": 4, "head_dim": 12}
    config = transformers.Mistral3Config(
        text_config={
            **shape,
            "model_type": "mistral",
            "vocab_size": len(tokenizer),
            "num_hidden_layers": 4,
            "num_key_value_heads": 2,
        },
        vision_config={**shape, "model_type": "pixtral", "num_hidden_layers": 1, "patch_size": 8},
        image_token_index=tokenizer.convert_tokens_to_ids("[IMG]"),
        tie_word_embeddings=False,
    )
    return flowbench.load_model(save_tiny(config, processor, tmp_path_factory.mktemp("mistral3")))


def test_the_adapter_conforms(model):
    assert [check for check in check_model(model) if not check.passed] == []


def test_the_task_conforms():
    assert len(check_task(Colours())) == 6


def test_the_probe_answers_under_both_halves(model):
    records = check_probe(Halves(), model, check_task(Colours(max_new_tokens=4)))
    assert list(records[0].conditions) == ["without left", "without right"]
