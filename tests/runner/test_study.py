"""Several probes on one pass, sweeps, and probing under a method."""

import gc
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch

import flowbench
from flowbench import Cut, Finding, FlowbenchError, NotApplicable, Probe, Trace, UsageError
from flowbench.host.catalogue import Catalogue
from flowbench.host.registry import registry
from flowbench.model.model import Model
from flowbench.report.comparison.joint import joint_overview
from flowbench.report.comparison.results import compare_runs
from flowbench.runner.study import Study
from flowbench_plugins.probes import Aif, Baseline, Sensitivity
from support import PICTURE

pytestmark = pytest.mark.usefixtures("no_report")
SMALL = {"flow.window": 3, "flow.flows": "image->last", "knockout.flows": "object->last"}


def saved(run):
    files = [run.folder / "samples.jsonl", *run.folder.glob("*/*")]
    return {file.relative_to(run.folder): file.read_bytes() for file in files}


def probed_ids(monkeypatch, probe):
    ids, stock = [], probe.run
    monkeypatch.setattr(probe, "run", lambda s, t: ids.append(t.sample.id) or stock(s, t))
    return ids


def test_several_probes_share_one_pass_and_each_folder_is_that_of_a_run_alone(
    evaluate, mixed, monkeypatch
):
    names, read, stock = ["baseline", "aif", "flow", "knockout"], [], Model.read
    monkeypatch.setattr(Model, "read", lambda m, prompts: read.extend(prompts) or stock(m, prompts))
    runs = evaluate(names, data=mixed, limit=7, batch_size=4, plugin_options=SMALL)
    assert len(read) == 7 and [run.folder.name for run in runs] == names
    assert [run.summary.n_probed for run in runs] == [7, 7, 3, 3]
    for name, run in zip(names, runs, strict=True):
        options = {key: value for key, value in SMALL.items() if key.startswith(name)}
        alone = evaluate(name, data=mixed, limit=7, batch_size=4, plugin_options=options, out=name)
        assert saved(run) == saved(alone)
        assert run.manifest.model_copy(update={"created": alone.manifest.created}) == alone.manifest
        assert run.summary.seconds.keys() == alone.summary.seconds.keys()


def test_runs_go_on_together_from_unequal_progress_each_to_its_own_goal(
    evaluate, mixed, tmp_path, monkeypatch
):
    evaluate("baseline", data=mixed, out=tmp_path / "run/baseline", limit=5)
    evaluate(
        "sensitivity", data=mixed, out=tmp_path / "run/sensitivity", until_kept=1, keep="wrong"
    )
    plain, sensitive = probed_ids(monkeypatch, Baseline), probed_ids(monkeypatch, Sensitivity)
    own = {"until_kept": {"sensitivity": 3}, "keep": {"sensitivity": "wrong"}}
    runs = evaluate(["baseline", "sensitivity"], data=mixed, **own)
    assert (len(plain), len(sensitive)) == (7, 2)
    assert runs[0].samples == evaluate("baseline", data=mixed, out="a").samples
    alone = evaluate("sensitivity", data=mixed, out="b", until_kept=3, keep="wrong")
    assert saved(runs[1]) == saved(alone) and alone.summary.n < 12


class Faulty(Probe):
    """Fails on the samples with these ids."""

    name = "faulty"
    ids: list[str]
    how: str = "raises"

    def run(self, trace):
        if trace.sample.id in self.ids:
            if self.how == "is no JSON":
                return Finding({"value": float("nan")})
            raise torch.OutOfMemoryError("out of memory") if self.how == "memory" else KeyError(1)
        return Finding(answer="something else" if self.changes_answer else None)


class FaultyMethod(Faulty):
    changes_answer = True


@pytest.mark.parametrize("how", ["raises", "is no JSON", "memory"])
def test_a_failing_probe_biases_no_plain_score_and_touches_no_other_probe(
    evaluate, mixed, monkeypatch, how
):
    right, sizes, stock = ["0-0", "3-0", "0-1", "3-1"], [], Model.read
    plain = evaluate("baseline", data=mixed, out="alone", batch_size=4)
    monkeypatch.setattr(Model, "read", lambda m, p: sizes.append(len(p)) or stock(m, p))
    probes = [Faulty(ids=right, how=how), "baseline"]
    faulty, beside = evaluate(probes, data=mixed, memory=2**-5, batch_size=4)
    assert saved(beside) == saved(plain) and sizes.count(4) == 3
    assert (faulty.summary.n_failed, faulty.summary.n_kept, faulty.summary.n_probed) == (4, 5, 1)
    assert faulty.summary.metrics["accuracy"].value == pytest.approx(4 / 11)
    assert "They count in the metrics" in faulty.summary.notes[-1]
    assert compare_runs([plain, faulty])[0].n_samples == 11


def test_a_failing_method_keeps_the_baseline_whole_and_gets_no_answer_it_did_not_give(
    evaluate, mixed
):
    run = evaluate(FaultyMethod(ids=["0-0", "3-0"]), data=mixed, keep="all")
    assert run.summary.baseline["accuracy"].value == pytest.approx(4 / 11)
    assert run.summary.metrics["accuracy"].value == pytest.approx(7 / 9)
    assert (run.summary.effect.n, run.summary.effect.broken) == (10, 2)
    assert (run.samples[0].prediction, run.samples[0].change) == (None, None)


def test_a_probe_that_always_fails_stops_alone(evaluate):
    samples = [flowbench.Sample(str(n), PICTURE.media, "q", group=str(n)) for n in range(10)]
    with pytest.raises(FlowbenchError, match="first 8 samples of faulty failed"):
        evaluate([Faulty(ids=[s.id for s in samples]), "baseline"], samples, out="both")
    assert flowbench.load_run("both/baseline").summary.n_probed == 10


def test_one_probes_edited_traces_are_freed_before_the_next_runs(evaluate, monkeypatch):
    edited, stock = [], Baseline.run

    def run(self, trace):
        alive = (one for one in gc.get_objects() if type(one) is Trace and one.model is trace.model)
        edited.append(sum(bool(one.edit) for one in alive))
        return stock(self, trace)

    monkeypatch.setattr(Baseline, "run", run)
    evaluate(["aif", "baseline"], limit=2)
    assert edited == [0, 0]


def subfolders(probes, tasks, **fields):
    study = Study(Catalogue(registry()), probes, tasks, shared={"model": "m"}, **fields)
    return [[run.subfolder.as_posix() for run in runs] for runs in study.passes()]


def test_folders_have_a_level_for_what_varies():
    assert subfolders(["aif"], ["demo"]) == [["."]]
    assert subfolders(["aif"], ["demo", "lmms:pope"]) == [["demo"], ["lmms_pope"]]
    assert subfolders(["aif", "flow"], ["demo", "pope"])[1] == ["pope/aif", "pope/flow"]
    assert subfolders(["baseline", "aif"], ["demo"], sweep={"layers": [[0, 9], None]}) == [
        ["baseline", "aif-layers=0,9", "aif-layers=null"]
    ]
    assert subfolders(["flow"], ["demo"], under="aif", sweep={"aif.ratio": np.array([0.5])}) == [
        ["flow-aif.ratio=0.5"]
    ]
    templates = ["../{question}", ".. {question}", "A {question}", "a {question}"]
    folders = [
        Path(name) for [name] in subfolders(["aif"], ["demo"], sweep={"template": templates})
    ]
    assert len({f.name.lower() for f in folders}) == 4 and {len(f.parts) for f in folders} == {1}


def test_a_sweep_gives_a_run_for_each_value_and_their_figure(evaluate):
    sweep = {"aif.ratio": [0.25, 0.5], "custom.template": ["{question}", "Say: {question}"]}
    runs = evaluate(["baseline", "aif"], sweep=sweep, limit=2)
    assert [run.samples[0].prompt[:3] for run in runs] == ["Is "] * 3 + ["Say"] * 3
    assert [run.samples[0].found.get("ratio") for run in runs] == [None, 0.25, 0.5] * 2
    assert "custom by ratio" in [piece.figure for piece in joint_overview(runs[:3]).pieces]


def test_a_later_tasks_folder_is_refused_before_the_first_task_runs(evaluate, tmp_path):
    evaluate("baseline", out=tmp_path / "run/custom", limit=1, seed=1)
    with pytest.raises(UsageError, match="seed was 1"):
        evaluate("baseline", ["demo", "custom"], data={"custom": evaluate.data}, limit=1)
    assert not (tmp_path / "run/demo").exists()


def test_under_a_method_the_probe_the_filter_and_the_answer_are_the_methods(
    evaluate, mixed, tiny, cli
):
    method = evaluate("aif", data=mixed, out="aif", limit=6, plugin_options={"ratio": 0.9})
    options = {"aif.ratio": 0.9, "window": 3, "flows": "text->last"}
    run = evaluate("flow", under="aif", data=mixed, limit=6, plugin_options=options, keep="wrong")
    assert any(record.baseline.prediction != record.prediction for record in method.samples)
    assert [(r.prediction, r.kept, r.baseline) for r in run.samples] == [
        (r.prediction, not r.correct, None) for r in method.samples
    ]
    assert run.summary.label == "flow under aif (ratio: 0.9)"

    record = run.probed[0]
    picture = flowbench.Media.picture(mixed.with_name(f"{record.id[0]}.png"))
    [trace] = tiny().trace([flowbench.Sample("x", (picture,), record.prompt)])
    hidden = next(r for r in method.samples if r.id == record.id).probe["masked"]
    masked = trace.cut(Cut(trace.patch_group(hidden), trace.group("after_image")))
    tokens, logprobs = record.probe["tokens"], record.probe["logprobs"]
    assert logprobs == pytest.approx(masked.logprobs(tokens), abs=1e-4)
    assert logprobs != pytest.approx(trace.logprobs(tokens), abs=1e-3)

    status, out, _ = cli(*shlex.split(run.manifest.command)[1:], "--out", "again")
    assert status == 0 and "plain model" not in out
    assert flowbench.load_run("again").samples == run.samples


@pytest.mark.parametrize(
    ("probe", "under", "options", "words"),
    [
        ("flow", "lens", {}, "under lens: it does not change"),
        ("flow", "vcd", {}, "under vcd: its answer is not one trace"),
        ("flow", "vicrop", {}, "under vicrop: it answers another prompt"),
        ("vicrop", "aif", {}, "vicrop cannot run under aif"),
        ("aif", "injection", {"controls": "no_picture"}, "aif cannot run under injection"),
        ("vcd", "injection", {}, "vcd cannot run under injection"),
        ("aif", "aif", {}, "aif is given twice"),
    ],
)
def test_what_would_run_on_the_plain_model_is_refused_by_name(
    evaluate, tmp_path, probe, under, options, words
):
    with pytest.raises(UsageError, match=words):
        evaluate(probe, under=under, plugin_options=options, keep="all", limit=1)
    assert not (tmp_path / "run").exists()


def test_a_method_under_a_method_is_compared_with_that_one(evaluate):
    method = evaluate("aif", out="aif", limit=3, plugin_options={"ratio": 0.9})
    run = evaluate("vcd", under=Aif(ratio=0.9), limit=3, plugin_options={"a": 0})
    expected = [record.prediction for record in method.samples]
    assert [r.baseline.prediction for r in run.samples] == expected
    assert [r.prediction for r in run.samples] == expected


def test_a_sample_that_the_method_leaves_alone_is_answered_but_not_probed(evaluate, monkeypatch):
    def run(self, trace):
        raise NotApplicable("No reason to.")

    monkeypatch.setattr(Aif, "run", run)
    [record] = evaluate("flow", under="aif", keep="all", limit=1).samples
    assert record.prediction and record.probe is None and "aif leaves" in record.skipped
