"""Runs the real lmms-eval, and writes small tasks of its kind."""

import json

from lmms_eval import evaluator
from lmms_eval.tasks import TaskManager

from flowbench.lmms import catalogue
from support import write_lines

SCORER = """
import sys

def visuals(document):
    return [document["file"]] if document["file"] else sys.exit("no such video")

def score(document, replies):
    return {"one": int(replies[0] == document["answer"])}
"""


def in_lmms(task, model_args, include=None, **more):
    """The replies in the documents' order, and the metrics."""
    manager = (
        TaskManager("ERROR", str(include), include_defaults=False, model_name="flowbench")
        if include
        else catalogue.task_manager()
    )
    found = evaluator.simple_evaluate(
        "flowbench", model_args, tasks=[task], task_manager=manager, bootstrap_iters=0, **more
    )
    rows = sorted(found["samples"][task], key=lambda row: row["doc_id"])
    return [row["filtered_resps"][0] for row in rows], found["results"][task]


def own_task(folder, rows, settings, name="own"):
    """A task of lmms-eval's own kind, with one document or a list of them."""
    write_lines(folder / f"{name}.jsonl", rows if isinstance(rows, list) else [rows])
    (folder / "scorer.py").write_text(SCORER)
    config = {
        "task": name,
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(folder / f"{name}.jsonl")}},
        "test_split": "test",
        "doc_to_text": "question",
        "doc_to_target": "answer",
        "metric_list": [{"metric": "one", "aggregation": "mean", "higher_is_better": True}],
    }
    lines = [f"{key}: {json.dumps(value)}" for key, value in (config | settings).items()]
    lines.append("doc_to_visual: !function scorer.visuals")
    if "metric_list" not in settings:
        lines.append("process_results: !function scorer.score")
    (folder / f"{name}.yaml").write_text("\n".join(lines))
    return folder
