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
        position_ids=torch.tensor(stay)[None].to(model.module.device),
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


def test_the_objects_patches_are_counted_among_the_lowest_entropy_and_the_most_attended(tiny):
    sample = replace(PICTURE, regions=(flowbench.Region((20, 20, 150, 110)),))
    trace, finding = definitions.run(Aif(), tiny(), sample)
    _, by_falling_entropy, mu = definitions.aif_mask(trace, Literal(tiny(), sample))
    on_object, fifth = set(np.flatnonzero(trace.object_patches())), len(mu) // 5
    assert finding.values["object"] == {
        "size": len(on_object) / len(mu),
        "low_entropy": len(on_object & set(by_falling_entropy[-fifth:])) / len(on_object),
        "high_attention": len(on_object & set(np.argsort(mu)[-fifth:])) / len(on_object),
    }
    assert "object" not in definitions.run(Aif(), tiny(), replace(sample, regions=()))[1].values


def test_the_table_says_when_a_rule_takes_one_end_of_the_range(tiny, tmp_path):
    def pieces(**options):
        settings = {"plugin_options": options, "task_options": {"max_new_tokens": 1}}
        data = questions(tmp_path, 5, 2)
        run = flowbench.evaluate("aif", "custom", data=data, model=tiny(), **settings)
        return {piece.title: piece for piece in run.summary.pieces}

    shift = pieces(rule="shift")
    assert "10 of 10 samples take 0.9, the highest ratio" in shift["Chosen ratios"].caption
    assert [row[:2] for row in shift["Object patches"].rows] == [
        ["all", 10],
        ["small", 3],
        ["medium", 3],
        ["large", 4],
    ]
    assert pieces(ratio=0.9)["Chosen ratios"].caption.endswith("Mean 0.90.")


def test_one_sample_gets_its_ratio_and_no_histogram(tiny, tmp_path):
    settings = {"data": questions(tmp_path, 1, 1), "plugin_options": {"ratio": 0.25}}
    run = flowbench.evaluate("aif", "custom", model=tiny(), **settings)
    pieces = {piece.title: piece for piece in run.summary.pieces}
    assert pieces["Chosen ratio"].rows == [[run.samples[0].id, "0.25"]]
    assert "Chosen ratios" not in pieces
