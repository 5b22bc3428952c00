"""The default knockout grid on eight frames. No side pays for the vision tower.

The model is SmolVLM, which takes frames as pictures, since vlmprobe cannot run SmolVLM2.
"""

import numpy as np

from benchmarks import subjects
from benchmarks.flow import read_prompt
from benchmarks.timing import Side, race
from benchmarks.vlmprobe_client import vlmprobe
from flowbench.testing import Literal
from flowbench_plugins.probes import Ablation, Knockout


def tables(options):
    model, sample = subjects.smolvlm(options, subjects.UNTILED), subjects.turning_cat(8)
    ablation, towers = Ablation(), []
    ablation.prepare(model, [sample], 0)
    with model.module.model.vision_model.register_forward_hook(lambda *_: towers.append(1)):
        [trace] = model.trace([sample])
        conditions = Knockout().run(trace).conditions
        total = len(conditions) + len(ablation.run(trace).conditions)
    [trace] = model.trace([sample])  # the first one went stale with the hook's removal
    literal, tokens = Literal(model, sample), trace.tokens_of("Cat")[:1]
    literal.logits()
    picked = list(conditions)[4::12]

    def ours():
        finding = Knockout().run(read_prompt(trace))
        model.replies(list(finding.conditions.values()))
        return [finding.values["probability"][name] for name in picked]

    def whole():
        return [
            float(np.exp(literal.logprobs(tokens, conditions[name].edit).sum())) for name in picked
        ]

    def in_vlmprobe():
        cuts = (conditions[name].edit[0] for name in picked)
        return [theirs(layers=list(c.layers), keys=c.source.positions.tolist())[0] for c in cuts]

    sides = [
        Side("flowbench", ours),
        Side("a whole pass a condition", whole, len(conditions) / len(picked)),
        Side("vlmprobe", in_vlmprobe, len(conditions) / len(picked)),
    ]
    caption = (
        f"For {total} knockout and ablation conditions, runs of the vision tower: {len(towers)}."
    )
    title = f"Knockout, {len(conditions)} conditions on {len(trace)} tokens"
    tolerance = 1e-3 if model.dtype == "float32" else 0.1
    with vlmprobe(model, [trace.scene.encoding.inputs], tokens, "eager") as theirs:
        yield race(
            title,
            sides,
            options.repeats,
            lambda first, *others: np.allclose(first, others, atol=tolerance),
            caption,
        )
