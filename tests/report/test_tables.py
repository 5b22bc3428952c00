import csv
import json
import math

import flowbench
from flowbench import Estimate, Task
from flowbench.host.summary import summarise
from flowbench.report.terminal import show_run
from flowbench.runner import scoring
from flowbench.runner.saved_answers import SavedAnswers
from made_runs import asked, made_run, scored, yes_no_records, yes_or_no
from support import write_lines


def shown(run, capsys):
    show_run(run)
    return " ".join(capsys.readouterr().out.split())


def test_samples_come_as_a_data_frame_and_as_csv(tmp_path):
    run = flowbench.load_run(scored(tmp_path / "a", [1, 0, 0, 1], "=1+1"))
    assert run.to_frame()["score"].tolist() == [1, 0, 0, 1]
    assert next(csv.DictReader((run.folder / "samples.csv").open()))["prompt"] == "'=1+1"


def test_cut_off_replies_are_counted_on_each_side_with_what_to_do(tmp_path, capsys):
    whole, cut = yes_or_no(True, True), yes_or_no(True, True, cut_off=True)
    results = [
        asked(n, n, cut_off=n < 1, baseline=cut if n < 2 else whole, conditions={"blind": cut})
        for n in range(3)
    ]
    run = made_run(tmp_path / "run", results)
    summary, frame, out = run.summary, run.to_frame(), shown(run, capsys)
    assert (summary.n_cut_off, summary.n_cut_off_baseline) == (1, 2)
    assert summary.conditions["blind"].n_cut_off == 3
    assert frame["cut_off"].tolist() == [True, False, False]
    assert frame["baseline_cut_off"].tolist() == [True, True, False]
    assert "unreadable cut off" in out and "Raise -T max_new_tokens" in out


def test_a_partly_answered_split_is_not_complete(cli, tmp_path, monkeypatch):
    answers = SavedAnswers(yes_no_records([True], [True], [0]), split_size=54)
    monkeypatch.setattr(scoring, "read_answers", lambda *_: answers)
    file = write_lines(tmp_path / "part.jsonl", [{}])
    status, out, _ = cli("score", "--task", "pope", "--predictions", file, "--out", "run")
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert status == 0 and "1 of 54 answered" in out
    assert "1 of 54 answered" in (tmp_path / "run/report.html").read_text()
    assert (summary["n"], summary["split_size"], summary["complete"]) == (1, 54, False)


def test_too_few_pictures_give_no_interval_and_the_table_says_why(tmp_path, capsys):
    run = made_run(tmp_path / "run", [asked(n, n % 4, said=n % 3 > 0) for n in range(24)])
    out = shown(run, capsys)
    assert "accuracy (%) 66.7 unreadable" in out and "95%" not in out
    assert "Too few pictures for intervals: 4, and they need 5." in out


def test_official_metrics_stand_beside_ours_and_an_undefined_one_says_so(tmp_path, capsys):
    class Official(Task):
        def metrics(self, records):
            values = {"accuracy": 0.5, "f1": math.nan, "official_accuracy": 0.6, "official_f1": 0.7}
            return {name: Estimate(value) for name, value in values.items()}

    run = made_run(tmp_path / "run", [asked(0, 0)])
    run.summary = summarise(run, Official(), None, {})
    out = shown(run, capsys)
    assert "accuracy (%) 50.0 official_accuracy (%) 60.0 f1 (%) undefined official_f1" in out
    assert "the benchmark's own script" in out
