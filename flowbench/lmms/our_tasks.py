"""Writes the configs by which lmms-eval finds our tasks, as `flowbench_NAME`."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from flowbench.engine.decoding_settings import GREEDY
from flowbench.host.registry import registry
from flowbench.lmms import require_lmms
from flowbench.lmms.generation import generation_kwargs

_MODULE = """\
from flowbench.lmms.served_task import serve

_task = serve({arguments!r})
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
generation_kwargs: {settings}
metric_list:
"""
_METRIC = "  - {{metric: {name}, higher_is_better: {rises}, aggregation: !function {function}}}\n"


def write_tasks(
    data: Mapping[str, Path], options: Mapping[str, Mapping[str, Any]], load: Sequence[Path]
) -> Path:
    """Write a config for each task in `options` into the user's cache. No data is read yet."""
    require_lmms()
    load = [file.absolute() for file in load]
    files = {"seed.jsonl": '{"index": 0}\n'}  # lmms-eval must load something before `process_docs`
    for number, name in enumerate(options):
        task = registry(*load).tasks[name].configure(options[name])
        data_path = data[name].absolute() if name in data else None
        arguments = json.dumps([name, data_path, options[name], load], default=str)
        module = f"flowbench_task_{number}"
        code = _MODULE.format(arguments=arguments)
        config = _CONFIG.format(
            name=json.dumps(f"flowbench_{name}"),
            seed="SEED_FILE",
            module=module,
            settings=json.dumps(generation_kwargs(task.max_new_tokens, task.decoding or GREEDY)),
        )
        for index, metric in enumerate(task.metric_names):
            code += f"metric_{index} = _task.aggregation({metric!r})\n"
            config += _METRIC.format(
                name=json.dumps(metric),
                rises=json.dumps(metric not in task.lower_is_better),
                function=f"{module}.metric_{index}",
            )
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
