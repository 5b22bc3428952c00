from dataclasses import replace

import numpy as np
import pytest
import torch

import definitions
import flowbench
from flowbench.testing import Literal
from flowbench_plugins.probes.aif.probe import Aif, count
from support import PICTURE, TWO_PICTURES, VIDEO, questions
from tiny_models import FAMILIES


@pytest.mark.parametrize("family", FAMILIES)
def test_aif_equals_two_whole_passes(tiny, family):
    definitions.agrees_on_aif(
        tiny(family), [PICTURE, TWO_PICTURES, replace(PICTURE, prompt="And so?"), VIDEO]
    )


def test_every_rule_and_control_masks_what_it_says(tiny):
    model = tiny()
    trace, finding = definitions.run(Aif(controls="all", sweep=True, ratio=0.4), model, PICTURE)
    literal = Literal(model, PICTURE)
    _, order, mu = definitions.aif_mask(trace, literal)
    n = len(mu) * 4 // 10
    expected = {
        "low_entropy": order[::-1][:n],
        "low_attention": np.argsort(mu)[:n],
        "high_attention": np.argsort(-mu)[:n],
        "spare_sinks": np.setdiff1d(order[:n], np.argsort(-mu)[: len(mu) // 10]),
        "random": np.argsort(trace.random().random(len(mu)))[:n],
        **{f"ratio 0.{tenths}": order[: tenths * len(mu) // 10] for tenths in range(1, 10)},
    }
    for rule in ("shift", "gain", "normalised"):
        expected[rule] = order[: definitions.aif_mask(trace, literal, rule)[0] * len(mu) // 10]
    for name, patches in expected.items():
        edited = finding.conditions[name]
        assert list(edited.edit[0].source.positions) == sorted(trace.patches.position[patches])
        assert edited.reply.tokens == definitions.masked_reply(trace, literal, patches)
    blind = Literal(model, replace(PICTURE, media=()))
    assert finding.conditions["no_picture"].reply.tokens == blind.generate(4)


def test_pruning_equals_taking_the_patches_out_of_the_sequence(tiny):
    model = tiny()
    trace, finding = definitions.run(Aif(prune=True, ratio=0.5), model, PICTURE)
    stay = np.setdiff1d(range(len(trace)), trace.patches.position[finding.values["masked"]])
    literal = Literal(model, PICTURE)
    literal.before_decoder = lambda given: given.update(
        inputs_embeds=given["inputs_embeds"][:, stay],
        attention_mask=given["attention_mask"][:, stay],
        position_ids=torch.tensor(stay)[None],
    )
    np.testing.assert_allclose(finding.answer.next_logits(), literal.logits(), atol=1e-4)


def test_a_layer_range_masks_there_alone(tiny):
    trace, finding = definitions.run(Aif(layers=(1, 2), maps=True), tiny(), PICTURE)
    expected = definitions.masked_reply(
        trace, Literal(tiny(), PICTURE), finding.values["masked"], [1, 2]
    )
    assert finding.answer.reply.tokens == expected
    assert list(finding.answer.edit[0].layers) == [1, 2]
    masked = finding.values["masked"]
    assert (
        0
        < finding.arrays["attention_after"][masked].sum()
        < finding.arrays["attention"][masked].sum()
    )


def test_the_count_is_the_exact_floor():
    assert all(count(t / 10, n) == t * n // 10 for t in range(10) for n in range(1, 5000))


def test_the_oracle_is_right_where_any_ratio_is(tiny, tmp_path):
    settings = {
        "model": tiny(),
        "plugin_options": {"sweep": True},
        "task_options": {"max_new_tokens": 6},
    }
    first = flowbench.evaluate("aif", "custom", data=questions(tmp_path, 2, 1), **settings)
    reply = next(c.prediction for c in first.samples[0].conditions.values() if c.prediction)
    run = flowbench.evaluate(
        "aif", "custom", data=questions(tmp_path, 2, 1, answer=reply), **settings
    )
    hits = [
        any(c.prediction == reply for c in record.conditions.values()) for record in run.samples
    ]
    assert run.summary.probe["oracle"]["value"] == np.mean(hits) > 0
    assert sum(run.summary.probe["ratios"].values()) == 2
    assert {"vision", "attention", "entropy", "mask", "edited answer"} <= set(run.summary.seconds)
