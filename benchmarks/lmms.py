"""lmms-eval's own POPE task, with its own model class and with ours. Loading is not timed."""

import json
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import datasets
from huggingface_hub import snapshot_download
from lmms_eval import evaluator, models
from lmms_eval.tasks import TaskManager

from benchmarks import subjects
from benchmarks.timing import Side, race
from flowbench.lmms.model import ChatModel


def tables(options):
    samples = subjects.pope(options, 18)
    rows = [
        {
            "image": s.media[0].load().frames[0],
            "question": s.prompt.split("\n")[0],
            "answer": s.references[0],
            "question_id": s.id,
        }
        for s in samples
    ]
    with TemporaryDirectory() as folder, chdir(folder):
        datasets.Dataset.from_list(rows).to_parquet("lmms-lab-encoder/POPE/test.parquet")
        checkpoint, manager = untiled_copy(), TaskManager("ERROR", model_name="flowbench")
        settings = {
            "pretrained": checkpoint,
            "device": options.device or "cpu",
            "dtype": options.dtype or "float32",
        }
        # Its `huggingface` class fails on SmolVLM. This one is generic enough.
        theirs = models.get_model("lfm2_5_vl")(**settings)
        plain, masking = ChatModel(**settings), ChatModel(**settings, plugin="aif")

        def evaluate(model):
            model.clean = lambda: None  # or it unloads the model after the first round
            found = evaluator.simple_evaluate(
                model,
                "",
                tasks=["pope"],
                task_manager=manager,
                bootstrap_iters=0,
                gen_kwargs="max_new_tokens=8",
                verbosity="ERROR",
            )
            return [row["filtered_resps"][0].strip() for row in found["samples"]["pope"]]

        expected = evaluate(plain)
        sides = [
            Side("lmms-eval, our model, AIF", lambda: evaluate(masking)),
            Side("lmms-eval, its own model, no AIF", lambda: evaluate(theirs)),
        ]
        yield race(
            "lmms-eval on POPE, 18 questions on a picture, untiled",
            sides,
            options.repeats,
            lambda a, b: b == expected and len(a) == 18,
        )


def untiled_copy():
    source = snapshot_download(
        subjects.SMOLVLM, allow_patterns=["*.json", "*.safetensors", "*.txt"]
    )
    file = Path(shutil.copytree(source, "model")).absolute() / "preprocessor_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | subjects.UNTILED))
    return str(file.parent)
