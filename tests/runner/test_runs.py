import json
import math
import shutil
import sys
from itertools import count

import numpy as np
import pytest
import torch

import flowbench
from flowbench import Curves, FlowbenchError, Overview, Series, UsageError
from flowbench.engine.decoder import Decoder
from flowbench.runner.folder import open_folder
from flowbench.runner.pool import LocalPool
from flowbench_plugins.probes import Aif
from support import ROOT, questions, with_views, write_lines


def test_the_folder_holds_what_the_contract_says(evaluate):
    folder = evaluate().folder
    line = json.loads((folder / "samples.jsonl").read_text().split("\n")[0])
    summary, manifest = (
        json.loads((folder / f"{name}.json").read_text()) for name in ("summary", "run")
    )
    assert line["id"] == "0-0" and {"ratio", "masked"} <= set(line["probe"])
    assert {"prediction", "score"} <= set(line) & set(line["baseline"])
    assert (summary["n"], summary["n_failed"], summary["n_probed"]) == (12, 0, 12)
    assert (
        set(summary["metrics"]["accuracy"])
        == set(summary["baseline"]["accuracy"])
        == {"value", "low", "high"}
    )
    assert manifest["format_version"] == 1 and manifest["task_options"]["template"] == "{question}"
    assert manifest["checkpoint"]["revision"] and "torch" in manifest["versions"]
    kinds = {file.suffix for file in folder.rglob("*.*")}
    assert kinds <= {"", ".json", ".jsonl", ".html", ".csv", ".png", ".pdf", ".jpg", ".safetensors"}


def test_a_picture_is_encoded_once_wherever_its_questions_stand(evaluate, tiny, tmp_path):
    calls, data = [], questions(tmp_path / "far", 3, 5)
    with tiny().module.model.vision_model.register_forward_hook(lambda *_: calls.append(1)):
        run = evaluate(data=data, batch_size=2)
    assert len(calls) == 3
    assert [record.id for record in run.samples[:4]] == ["0-0", "1-0", "2-0", "0-1"]


@pytest.mark.parametrize(("keep", "probed"), [(None, 5), ("wrong", 8), ("all", 12)])
def test_the_filter_chooses_what_is_probed_and_not_what_is_counted(evaluate, mixed, keep, probed):
    run = evaluate("sensitivity", data=mixed, keep=keep)
    assert (run.summary.n, run.summary.n_kept, run.summary.n_probed) == (12, probed, probed)
    assert run.summary.metrics["accuracy"].value == pytest.approx(4 / 11)
    assert run.samples[-1].score is None and run.samples[-1].probe


def test_a_run_can_go_on_until_enough_are_kept(evaluate, mixed):
    run = evaluate("sensitivity", data=mixed, until_kept=3)
    assert run.summary.n_probed == 3 and run.summary.complete and 3 < run.summary.n < 12
    assert evaluate("sensitivity", data=mixed, until_kept=3).samples == run.samples


def test_when_nothing_is_kept_it_says_why(evaluate):
    [note] = evaluate("flow").summary.notes
    assert "none of the 12" in note and "--keep all" in note


def test_a_subset_is_drawn_by_the_seed(evaluate):
    def ids(seed):
        options = {"subset": 4, "max_new_tokens": 1}
        return [
            r.id for r in evaluate("baseline", out=None, seed=seed, task_options=options).samples
        ]

    assert len(ids(1)) == 4 and ids(1) == ids(1) != ids(2)


def test_a_bad_sample_is_recorded_and_the_rest_go_on(cli, tiny_folder, tmp_path):
    data = questions(tmp_path / "data")
    (tmp_path / "data/2.png").write_text("not a picture")
    status, out, _ = cli(
        "eval",
        "--plugin",
        "aif",
        "--task",
        "custom",
        "--data",
        data,
        "--model",
        tiny_folder(),
        "--out",
        "run",
    )
    run = flowbench.load_run("run")
    assert status == 1 and "2.png cannot be read" in out
    assert [record.id for record in run.samples if record.error] == ["2-0", "2-1"]
    assert (run.summary.n, run.summary.n_probed) == (8, 6)


def test_a_resume_retries_failures_and_mends_a_half_written_line(evaluate, tmp_path, monkeypatch):
    whole, stock, probed = evaluate(out=tmp_path / "whole").samples, Aif.run, []
    monkeypatch.setattr(
        Aif, "run", lambda self, trace: 1 / 0 if trace.sample.id == "1-0" else stock(self, trace)
    )
    run = evaluate()
    assert "ZeroDivisionError" in run.samples[1].error
    file = run.folder / "samples.jsonl"
    file.write_bytes(file.read_bytes()[:-30])
    assert len(flowbench.load_run(run.folder).samples) == 11

    monkeypatch.setattr(
        Aif, "run", lambda self, trace: probed.append(trace.sample.id) or stock(self, trace)
    )
    resumed = evaluate()
    assert sorted(probed) == ["1-0", "5-1"] and len(file.read_bytes().splitlines()) == 12
    assert [(r.id, r.prediction, r.probe["masked"]) for r in resumed.samples] == [
        (r.id, r.prediction, r.probe["masked"]) for r in whole
    ]


def test_a_run_in_which_everything_fails_stops_early(evaluate, tmp_path):
    rows = [{"image": f"{n}.png", "question": "q"} for n in range(500)]
    with pytest.raises(FlowbenchError, match=r"Stopped early.* no picture at"):
        evaluate(data=write_lines(tmp_path / "none.jsonl", rows))
    assert flowbench.load_run(tmp_path / "run").summary.n == 8
    assert (tmp_path / "run/report.html").exists()


def test_out_of_memory_halves_the_batch_and_then_the_chunks(
    evaluate, tiny_folder, tmp_path, monkeypatch
):
    settings = {"keep": "all", "limit": 3, "plugin_options": {"window": 1}}
    expected = evaluate("flow", out=tmp_path / "roomy", **settings)
    model, refusals = flowbench.load_model(tiny_folder(), memory=0.25), count()

    def small_device(decoder, layer, states, *rest, run_layer=Decoder.run_layer):
        if len(states) > 2 and decoder.budget.total > 2**26:
            next(refusals)
            raise torch.OutOfMemoryError("CUDA out of memory")
        return run_layer(decoder, layer, states, *rest)

    monkeypatch.setattr(Decoder, "run_layer", small_device)
    run = evaluate("flow", model=model, **settings)
    assert next(refusals) == 3 and run.summary.n_failed == 0
    assert model.decoder.budget.total == 2**28
    for ours, theirs in zip(run.samples, expected.samples, strict=True):
        assert ours.probe["delta"]["image->text"] == pytest.approx(
            theirs.probe["delta"]["image->text"], abs=1e-3
        )


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (
            {"plugin_options": {"rule": "shift"}},
            'plugin_options.rule was "gain", and is now "shift"',
        ),
        ({"limit": 3}, "limit was null, and is now 3"),
        ({"seed": 1}, "seed was 0"),
    ],
)
def test_changed_settings_are_refused_with_the_difference(evaluate, changes, words):
    before = evaluate().samples
    with pytest.raises(UsageError, match=words):
        evaluate(**changes)
    assert evaluate(batch_size=4).samples == before


def test_changed_data_and_weights_are_refused(evaluate, tiny_folder, tmp_path):
    model = shutil.copytree(tiny_folder(), tmp_path / "model")
    evaluate(model=model, limit=1)
    picture, weights = evaluate.data.with_name("0.png"), model / "model.safetensors"
    for file, words in (
        (weights, "weights or files have changed"),
        (picture, "media files have changed"),
    ):
        file.write_bytes(file.read_bytes()[:-1] + b"\1")
        with pytest.raises(UsageError, match=words):
            evaluate(model=model, limit=1)


def test_a_folder_in_use_or_not_a_runs_is_left_alone(evaluate, tmp_path):
    with (
        open_folder(tmp_path / "run"),
        pytest.raises(FlowbenchError, match="Another run is writing"),
    ):
        evaluate()
    with pytest.raises(UsageError, match="not a run folder"):
        evaluate(out=tmp_path / "data")
    (tmp_path / "data/run.json").write_text('{"theirs": 1}')
    before = set((tmp_path / "data").iterdir())
    with pytest.raises(FlowbenchError, match="not a flowbench run's"):
        evaluate(out=tmp_path / "data")
    assert set((tmp_path / "data").iterdir()) == before


def test_a_folder_of_format_1_opens_whole_and_a_newer_one_is_refused(cli, tmp_path):
    folder = shutil.copytree(ROOT / "tests/runner/format_1", tmp_path / "old")
    run = flowbench.load_run(folder)
    assert (run.manifest.plugin, run.summary.n, [r.id for r in run.samples]) == (
        "aif",
        2,
        ["cat-cat", "cat-eye"],
    )
    assert len(run.samples[0].probe["masked"]) == 57 and run.samples[0].baseline.score == 1
    assert run.arrays(run.samples[0])["patches"].shape == (64, 8)
    assert cli("report", folder)[0] == 0 and "Mask and attention" in with_views(
        (folder / "report.html").read_text()
    )
    (folder / "run.json").write_text('{"format_version": 2}')
    with pytest.raises(FlowbenchError, match=r"format version 2.*Upgrade"):
        flowbench.load_run(folder)


def test_one_worker_needs_no_ray(evaluate, tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert evaluate(limit=1).summary.n == 1
    with pytest.raises(UsageError, match=r"pip install '\.\[ray\]'"):
        evaluate(model=tiny_folder(), workers=2, out=tmp_path / "two")


def test_a_summary_with_numpy_numbers_and_gaps_opens_again(evaluate, monkeypatch):
    line = Series("rise", [np.float32(0.5), math.nan])
    curves = Curves(title="Odd", x=list(np.arange(2)), series=[line], x_label="x", y_label="y")
    monkeypatch.setattr(Aif, "summarise", lambda self, run: Overview(pieces=[curves]))
    [piece] = flowbench.load_run(evaluate(limit=1).folder).summary.pieces
    assert piece.x == [0, 1] and piece.series[0].y[0] == 0.5 and math.isnan(piece.series[0].y[1])


def test_half_a_character_in_the_data_is_named_before_anything_is_written(evaluate, tmp_path):
    row = {"id": "cut", "image": "0.png", "question": "Is it \ud83d?"}
    with pytest.raises(FlowbenchError, match="'cut' has half a character"):
        evaluate(data=write_lines(evaluate.data, [row]))
    assert not (tmp_path / "run").exists()


def test_a_finished_run_gets_its_summary_and_page_back_without_the_model(evaluate, monkeypatch):
    first = evaluate("baseline", limit=2)
    page = first.folder / "report.html"
    written = page.stat().st_mtime_ns
    monkeypatch.setattr(LocalPool, "start", None)
    assert evaluate("baseline", limit=2).samples == first.samples
    assert page.stat().st_mtime_ns == written

    (first.folder / "summary.json").write_text("{")
    page.unlink()
    again = evaluate("baseline", limit=2)
    assert (again.summary.metrics, again.summary.notes) == (first.summary.metrics, [])
    assert page.exists()


def test_the_folder_is_still_locked_while_its_report_is_written(evaluate, monkeypatch):
    def write_report(runs, out):
        with open_folder(out):
            pass

    monkeypatch.setattr("flowbench.api.publishing.write_report", write_report)
    with pytest.raises(FlowbenchError, match="Another run is writing"):
        evaluate("baseline", limit=1)


@pytest.mark.parametrize("name", [".lock", "media", "arrays", "samples.jsonl"])
def test_a_resumed_run_writes_through_no_link(evaluate, tmp_path, name):
    folder, outside = evaluate(limit=1).folder, tmp_path / "outside"
    (folder / "samples.jsonl").write_text("")
    (folder / name).touch()
    (folder / name).rename(tmp_path / "moved")
    outside.mkdir()
    (folder / name).symlink_to(outside if name in ("media", "arrays") else outside / "file")
    with pytest.raises(FlowbenchError, match="leads out of its folder"):
        evaluate(limit=1)
    assert list(outside.iterdir()) == []


def test_a_fresh_run_shows_no_figure_of_the_old_one_and_keeps_the_users(evaluate):
    figures = evaluate(limit=2).folder / "figures"
    old = {file.name for file in figures.iterdir()}
    edited = min(figures.glob("*.png"))
    edited.write_text("with my notes")
    evaluate("baseline", limit=1, fresh=True)
    assert len(old) > 5
    assert {file.name for file in figures.iterdir()} == {edited.name, "metrics.csv"}
