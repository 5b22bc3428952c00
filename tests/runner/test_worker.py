"""How the worker fills the device, keeps to its memory, and meets faults."""

import threading
from dataclasses import replace

import pytest
import torch

import flowbench
from devices import gpu_model
from flowbench import FlowbenchError, Media, Task
from flowbench.model.footprint import expected_bytes
from flowbench.model.scenes import encode_prompt
from flowbench.results.records import Settings
from flowbench.runner.batches import make_batches
from flowbench.runner.encoding import EncodingThreads
from flowbench.runner.job import Job
from flowbench.runner.worker import run_samples
from flowbench.testing import noise_picture
from flowbench_plugins.probes import Ablation, Aif, Baseline, FrameOrders, Vcd
from support import PICTURE, VIDEO, questions


def one_a_picture(count):
    return [
        replace(
            PICTURE, id=str(n), media=(noise_picture(200, 150, n),), prompt="So" + "o" * (n % 5)
        )
        for n in range(count)
    ]


def work(model, probe, samples, **settings):
    """The records, the size of each batch in the vision tower, and of each decoding step."""
    settings = Settings(plugin=probe.name, task="test", model="", **settings)
    results = run_samples(Job(settings, probe, Task(), model.checkpoint, samples), model, samples)
    towers, steps = [], []
    tower = next(m for name, m in model.module.named_modules() if name.endswith("patch_embedding"))

    def at_layer(module, args):
        if args[0].shape[1] == 1:
            steps.append(len(args[0]))

    with (
        tower.register_forward_pre_hook(lambda module, args: towers.append(len(args[0]))),
        model.decoder.layers[0].register_forward_pre_hook(at_layer),
    ):
        return [result.record for result in results], towers, steps


def answers(records):
    return [(r.id, r.error, r.prediction, r.baseline, r.conditions) for r in records]


def test_batches_are_filled_with_whole_pictures():
    sizes = [1, 1, 2, 5, 1, 9, 3]
    samples = [s for s, size in zip(one_a_picture(7), sizes, strict=True) for _ in range(size)]
    assert [len(batch) for batch in make_batches(samples, 6)] == [4, 6, 9, 3]


def test_by_default_a_gpu_takes_the_questions_of_more_pictures_at_once_than_a_cpu(tiny_folder):
    samples = [replace(s, id=f"{s.id}-{n}") for s in one_a_picture(8) for n in range(18)]
    with gpu_model(tiny_folder("llava")) as (model, _):
        records, towers, _ = work(model, Baseline(), samples)
    on_cpu = flowbench.load_model(tiny_folder("llava"), device="cpu")
    expected, cpu_towers, _ = work(on_cpu, Baseline(), samples)
    assert (towers, cpu_towers) == ([7, 1], [1] * 8) and answers(records) == answers(expected)


def test_a_batch_of_32_pictures_goes_through_tower_and_decoder_as_one(tiny):
    model, samples = tiny("llava"), one_a_picture(34)
    records, towers, steps = work(model, Aif(), samples)
    assert towers == [32, 2] and max(steps) == 32
    assert answers(records[:3]) == answers(work(model, Aif(), samples[:3], batch_size=1)[0])


@pytest.mark.parametrize("probe", [Vcd(), Ablation(counts=[3])], ids=lambda probe: probe.name)
def test_vcd_and_ablation_decode_many_samples_together_as_far_as_memory_allows(tiny, probe):
    model, samples = tiny("llava"), one_a_picture(6)
    together, _, steps = work(model, probe, samples)
    alone, _, single_steps = work(model, probe, samples, batch_size=1)
    tight, _, tight_steps = work(model, probe, samples, memory=2**-9)
    assert answers(together) == answers(alone) == answers(tight)
    assert len(steps) * 4 < len(single_steps) and len(steps) * 2 < len(tight_steps)


def test_orders_of_frames_are_decoded_together_unless_their_keys_are_large(tiny):
    model = tiny("llava")
    together, _, steps = work(model, FrameOrders(), [VIDEO])
    keys = len(model.trace([VIDEO])[0]) * model.decoder.cache_bytes
    memory = 7 * keys / model.decoder.budget.edited * model.decoder.budget.total / 2**30
    alone, _, single_steps = work(model, FrameOrders(), [VIDEO], memory=memory)
    assert answers(together) == answers(alone) and len(together[0].conditions) == 3
    assert (max(steps), max(single_steps)) == (3, 1)


def test_held_pictures_and_prefixes_count_against_the_memory(tiny):
    model, samples = tiny("llava"), one_a_picture(6)
    prompt, [trace] = encode_prompt(model.prompter, samples[0]), model.trace(samples[:1])
    expected = expected_bytes(model.decoder, [prompt])
    keys = sum(span.slab.nbytes for span in trace.prefill.spans)
    assert 200 * 150 * 3 + keys < expected < 2 * (200 * 150 * 4 + keys)

    memory = 2.5 * expected / model.decoder.budget.held * model.decoder.budget.total / 2**30
    records, _, steps = work(model, Baseline(), samples, memory=memory)
    assert max(steps) == 2 and answers(records) == answers(work(model, Baseline(), samples)[0])
    assert model.decoder.budget.total == 4 * 2**30


def watched(samples, loads):
    def load(index, media):
        loads.append((index, threading.current_thread()))
        return media.load()

    return [
        replace(s, media=(Media(s.media[0].key, lambda n=n, s=s: load(n, s.media[0])),))
        for n, s in enumerate(samples)
    ]


def test_on_a_gpu_pictures_are_prepared_on_other_threads_with_the_same_results(tiny, tiny_folder):
    loads, samples = [], one_a_picture(7)
    samples[3] = replace(samples[3], media=(Media.picture("missing.png"),))
    with gpu_model(tiny_folder("llava")) as (model, _):
        records = work(model, Aif(), watched(samples, loads), batch_size=2)[0]
    assert len(loads) == 7 and threading.current_thread() not in {thread for _, thread in loads}
    assert answers(records) == answers(work(tiny("llava"), Aif(), samples, batch_size=2)[0])
    assert [record.id for record in records if record.error] == ["3"]


@pytest.mark.parametrize(("most_bytes", "taken"), [(2**30, 7), (400_000, 4), (1, 2)])
def test_pictures_are_taken_ahead_only_as_far_as_the_batch_and_the_budget(tiny, most_bytes, taken):
    pictures = iter([[sample] for sample in one_a_picture(10)])
    encoded = EncodingThreads(tiny("llava").prompter).ahead(pictures, 5, most_bytes)
    assert [next(encoded).prompts[0].sample.id for _ in range(2)] == ["0", "1"]
    assert 10 - len(list(pictures)) == taken


def test_a_fatal_cuda_error_stops_the_run_and_fails_no_sample(tiny, tmp_path, monkeypatch):
    def run(self, trace):
        if trace.sample.id == "1-0":
            raise RuntimeError("CUDA error: an illegal memory access was encountered\nCompile with")
        return flowbench.Finding()

    settings = {"data": questions(tmp_path / "data"), "model": tiny(), "out": "run", "quiet": True}
    with (
        monkeypatch.context() as patch,
        pytest.raises(FlowbenchError, match=r"GPU failed.*illegal"),
    ):
        patch.setattr(Baseline, "run", run)
        flowbench.evaluate("baseline", "custom", **settings)
    assert [(r.id, r.error) for r in flowbench.load_run("run").samples] == [
        ("0-0", None),
        ("0-1", None),
    ]
    assert flowbench.evaluate("baseline", "custom", **settings).summary.n_probed == 8


def test_a_sample_too_large_for_any_budget_fails_alone(tiny):
    model, samples = tiny("llava"), one_a_picture(3)
    samples[1] = replace(samples[1], prompt="long " * 60)

    def small_device(module, args):
        if args[0].shape[1] > 200:
            raise torch.OutOfMemoryError("CUDA out of memory")

    with model.decoder.layers[3].register_forward_pre_hook(small_device):
        records = work(model, Baseline(), samples)[0]
    assert [bool(record.error) for record in records] == [False, True, False]


def test_a_reply_that_the_limit_ends_is_marked(tiny):
    model = tiny()
    [trace] = model.trace([PICTURE])
    stopped = replace(PICTURE, id="stopped", stop=(model.spell(trace.reply.tokens)[-1],))
    assert [r.cut_off for r in work(model, Baseline(), [PICTURE, stopped])[0]] == [True, False]
