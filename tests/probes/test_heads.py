from dataclasses import replace

import numpy as np
import pytest

import causal_definitions as causal
import flowbench
from flowbench import UsageError
from flowbench.testing import Literal, noise_picture
from flowbench_plugins.probes import Heads
from support import PICTURE, questions, slack
from tiny_models import FAMILIES

SPLIT = [replace(PICTURE, id=str(n), media=(noise_picture(120, 90, n // 2),)) for n in range(20)]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_heads_effect_equals_a_whole_pass_without_it(tiny, family):
    model = tiny(family)
    heads = list(np.ndindex(model.depth, model.heads))
    case = model, PICTURE, Literal(model, PICTURE)
    assert np.abs(causal.agrees_on_heads(*case, heads, 1e-4 * slack(family))).max() > 0.01


def test_a_head_can_be_set_to_its_mean(tiny):
    model, probe = tiny(), Heads(ablation="mean", top=2)
    probe.prepare(model, SPLIT[:6:2], 0)
    literals = [Literal(model, sample) for sample in SPLIT[:6:2]]
    mean = sum(causal.recorded(literal, "head")[1][4][-1, 1] for literal in literals) / 3
    [trace] = model.trace(SPLIT[:1])
    token = trace.reply.tokens[:1]
    with causal.hooks(literals[0], "head", [4], lambda n, values: values[-1, 1].copy_(mean)):
        ablated = literals[0].logprobs(token)[0]
    change = ablated - literals[0].logprobs(token)[0]
    assert probe.run(trace).values["effect"][4, 1] == pytest.approx(change, abs=1e-4)


def test_heads_are_chosen_on_half_of_the_pictures_and_tested_on_the_others(tiny):
    model, probe = tiny(), Heads(top=3, factor=2.5)
    probe.prepare(model, SPLIT, 0)
    findings = [probe.run(trace) for trace in model.trace(SPLIT)]
    is_tested = np.array(["change" in finding.values for finding in findings])
    assert is_tested.sum() == 10 and (is_tested[::2] == is_tested[1::2]).all()
    choosing = np.array([finding.values["effect"] for finding in findings])[~is_tested].mean(0)
    sample, finding = SPLIT[is_tested.argmax()], findings[is_tested.argmax()]
    top, drawn = finding.values["chosen"], finding.values["random"]
    assert [choosing[head] for head in top] == sorted(choosing.ravel())[:3]
    assert len({*top, *drawn}) == 6

    literal = Literal(model, sample)
    token = literal.greedy(1)
    plain = literal.logprobs(token)[0]
    for name, edited in finding.conditions.items():
        heads, factor = top if "top" in name else drawn, 0 if "ablated" in name else 2.5
        with causal.under_scaled_heads(literal, heads, factor):
            change, reply = literal.logprobs(token)[0] - plain, literal.greedy(1)
        assert edited.reply.tokens[:1] == reply
        assert finding.values["change"][name] == pytest.approx(change, abs=1e-4)


def test_the_choice_does_not_depend_on_the_limit_and_few_pictures_confirm_nothing(tiny, tmp_path):
    def evaluate(n_pictures, **settings):
        data = questions(tmp_path / str(n_pictures), n_pictures, 1)
        return flowbench.evaluate("heads", "custom", data=data, model=tiny(), **settings)

    few, short, whole = evaluate(4), evaluate(12, limit=2, out="short"), evaluate(12)
    assert "takes 10 readable pictures" in few.summary.probe["unconfirmed"]
    assert short.summary.probe["chosen"] == whole.summary.probe["chosen"]
    assert whole.summary.probe["confirmation"]["n"] == 6 and not whole.summary.notes
    with pytest.raises(UsageError, match="too few of this model's 24 heads"):
        evaluate(4, plugin_options={"top": 13})
