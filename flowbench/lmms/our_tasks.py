"""Our tasks, as lmms-eval's `flowbench_NAME`."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from flowbench.host.registry import registry
from flowbench.host.task import Task
from flowbench.inputs.sample import BoxUnits, Sample
from flowbench.lmms import require_lmms
from flowbench.results.records import Answer, Record
from flowbench.runner.job import draw_subset, read_split
from flowbench.runner.results import new_record

OPEN: dict[str, "Bridge"] = {}
"""The tasks that lmms-eval has loaded in this process, by its names for them."""

_MODULE = """\
from flowbench.lmms.our_tasks import bridge

_task = bridge({arguments!r})
documents, visuals, results = _task.documents, _task.visuals, _task.results
"""
_CONFIG = """\
task: {name}
dataset_path: json
dataset_kwargs: {{data_files: {{test: {seed}}}}}
test_split: test
output_type: generate_until
process_docs: !function {module}.documents
doc_to_visual: !function {module}.visuals
doc_to_text: prompt
doc_to_target: target
process_results: !function {module}.results
generation_kwargs: {{max_new_tokens: {limit}, do_sample: false, temperature: 0, until: []}}
metric_list:
"""
_METRIC = "  - {{metric: {name}, higher_is_better: true, aggregation: !function {function}}}\n"


def write_tasks(
    data: Mapping[str, Path], options: Mapping[str, Mapping[str, Any]], load: Sequence[Path]
) -> Path:
    """Write a config for each task in `options` into the user's cache. No data is read yet."""
    require_lmms()
    load = [file.absolute() for file in load]
    files = {"seed.jsonl": '{"index": 0}\n'}  # lmms-eval must load something before `process_docs`
    for number, name in enumerate(options):
        task = registry(*load).tasks[name].configure(options[name])
        where = data[name].absolute() if name in data else None
        arguments = json.dumps([name, where, options[name], load], default=str)
        module = f"flowbench_task_{number}"
        code = _MODULE.format(arguments=arguments)
        config = _CONFIG.format(
            name=json.dumps(f"flowbench_{name}"),
            seed="SEED_FILE",
            module=module,
            limit=task.max_new_tokens,
        )
        for index, metric in enumerate(task.metric_names):
            code += f"metric_{index} = _task.aggregation({metric!r})\n"
            config += _METRIC.format(name=json.dumps(metric), function=f"{module}.metric_{index}")
        files |= {f"{module}.py": code, f"{module}.yaml": config}

    digest = hashlib.sha256(json.dumps(files).encode()).hexdigest()[:12]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "flowbench" / f"lmms-tasks-{digest}"
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        if not (folder / name).exists():
            seed = json.dumps(str(folder / "seed.jsonl"))
            (folder / name).write_text(text.replace("SEED_FILE", seed), encoding="utf-8")
    return folder


def bridge(arguments: str) -> "Bridge":
    """lmms-eval runs a task's module anew for each function in it. The task is read once."""
    name, data, options, load = json.loads(arguments)
    key = f"flowbench_{name}"
    if key not in OPEN or OPEN[key].arguments != arguments:
        task = registry(*map(Path, load)).tasks[name].configure(options)
        OPEN[key] = Bridge(arguments, task, data and Path(data))
    return OPEN[key]


class Bridge:
    def __init__(self, arguments: str, task: Task, data: Path | None) -> None:
        self.arguments, self.task, self.data = arguments, task, data
        self.samples: list[Sample] = []
        self.box_units: dict[str, BoxUnits | None] = {}
        """By sample id, where our model has answered."""

    def documents(self, seed: Any) -> Any:
        import datasets

        split = read_split(self.task, self.data)
        self.task.prepare(split)
        self.samples = draw_subset(split, self.task.subset, seed=0)
        return datasets.Dataset.from_list(
            [
                {
                    "index": index,
                    "id": sample.id,
                    "prompt": _prompt(sample),
                    "target": "".join(sample.references[:1]),
                }
                for index, sample in enumerate(self.samples)
            ]
        )

    def visuals(self, document: Mapping[str, Any]) -> list[Any]:
        """For other models, a video's chosen frames are separate pictures."""
        return [
            frame
            for media in self.samples[document["index"]].media
            for frame in media.load().frames
        ]

    def results(self, document: Mapping[str, Any], replies: Sequence[str]) -> dict[str, Any]:
        sample = self.samples[document["index"]]
        score = self.task.score(
            replace(sample, box_units=self.box_units.get(sample.id)), replies[0]
        )
        record = new_record(sample).answered(Answer.scored(replies[0], score))
        return dict.fromkeys(
            self.task.metric_names, record.model_dump(mode="json", exclude_defaults=True)
        )

    def aggregation(self, metric: str) -> Any:
        def aggregate(items: Sequence[Mapping[str, Any]]) -> float | None:
            found = self.task.metrics([Record.model_validate(item) for item in items]).get(metric)
            return found.value if found else None

        return aggregate


def _prompt(sample: Sample) -> str:
    """Other models cannot be given the start of their reply, so they are asked for it."""
    start = sample.reply_start
    return f'{sample.prompt}\nSay only what follows "{start}".' if start else sample.prompt
