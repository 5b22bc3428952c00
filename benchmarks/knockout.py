"""The default knockout grid on eight frames. No side pays for the vision tower."""

import numpy as np

from benchmarks import subjects
from benchmarks.flow import read_prompt
from benchmarks.timing import Side, race
from flowbench import Clip, Media, Region, Sample
from flowbench.testing import Literal
from flowbench_plugins.probes import Ablation, Knockout


def tables(options):
    model = subjects.smolvlm(options, {}, "HuggingFaceTB/SmolVLM2-256M-Video-Instruct")
    cat = subjects.CAT.media[0].load().frames[0]
    clip = Clip(tuple(cat.rotate(n) for n in range(8)), tuple(map(float, range(8))))
    sample = Sample(
        "cat",
        (Media("turning cat", lambda: clip, is_video=True),),
        "Which animal is it?",
        references=("Cat",),
        regions=tuple(Region((135, 85, 300, 200), frame=n) for n in range(8)),
        max_new_tokens=1,
    )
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

    sides = [
        Side("flowbench", ours),
        Side("a whole pass a condition", whole, len(conditions) / len(picked)),
    ]
    caption = (
        f"For {total} knockout and ablation conditions, runs of the vision tower: {len(towers)}."
    )
    title = f"Knockout, {len(conditions)} conditions on {len(trace)} tokens"
    yield race(
        title,
        sides,
        options.repeats,
        lambda a, b: np.allclose(a, b, atol=1e-3 if model.dtype == "float32" else 0.1),
        caption,
    )
