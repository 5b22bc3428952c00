import json

import pytest

import flowbench
from support import questions, write_lines


@pytest.fixture
def evaluate(tiny, tmp_path):
    data = questions(tmp_path / "data", 6, 2)

    def run(plugin="aif", task="custom", **settings):
        defaults = {
            "data": data if task == "custom" else None,
            "model": tiny(),
            "out": tmp_path / "run",
            "quiet": True,
            "task_options": {"max_new_tokens": 6},
        }
        return flowbench.evaluate(plugin, task, **defaults | settings)

    run.data = data
    return run


@pytest.fixture
def mixed(evaluate, tmp_path):
    """Questions of which every third is answered rightly, and the last has no answer."""
    replies = [record.prediction for record in evaluate("baseline", out=tmp_path / "plain").samples]
    rows = [json.loads(line) for line in evaluate.data.read_text().splitlines()]
    for index, row in enumerate(rows):
        row["answer"] = replies[index] if index % 3 == 0 else "something else"
    del rows[-1]["answer"]
    return write_lines(evaluate.data.with_name("mixed.jsonl"), rows)


@pytest.fixture
def no_report(monkeypatch):
    """Drawing a run's figures takes longer than running it on a tiny model."""
    monkeypatch.setattr("flowbench.api.publishing.write_report", lambda runs, out: None)
