"""Probes, tasks, samples, pictures and models that are given as Python objects."""

import html
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from pydantic import ConfigDict

import flowbench
from flowbench import Estimate, Finding, Overview, Probe, Table, Task, UsageError
from flowbench_plugins.probes import Aif
from support import PICTURE, with_views

TWO = [PICTURE, replace(PICTURE, id="other", prompt="And this?")]


def test_a_probe_and_a_task_from_a_notebook_reach_the_page_and_the_run(evaluate):
    class Length(Probe):
        name = "length"
        keep = "all"
        times: int = 1

        def run(self, trace):
            return Finding({"length": self.times * len(trace)})

        def summarise(self, run):
            return Overview({"n": len(run.probed)}, [Table(title="Sum", columns=["a"], rows=[[1]])])

        def view(self, run, record):
            return [Table(title="One sample's length", columns=["a"], rows=[[1]])]

    class Two(Task):
        name = "two"

        def samples(self, data):
            return TWO

        def metrics(self, records):
            return {"count": Estimate(len(records))}

    once, twice = evaluate(Length, Two()), evaluate(Length(times=2), Two, out="twice")
    assert twice.samples[0].probe["length"] == 2 * once.samples[0].probe["length"]
    assert once.summary.probe == {"n": 2} and list(once.summary.metrics) == ["count"]
    for page in map(
        with_views, ((once.folder / "report.html").read_text(), html.unescape(once._repr_html_()))
    ):
        assert "s length" in page and "is not at hand" not in page
    assert once.manifest.command == "" and evaluate(Length(), Two).n_reused == 2


@pytest.mark.usefixtures("no_report")
class TestWithoutReports:
    def test_a_built_in_probe_is_the_same_run_by_name_or_as_an_object(self, evaluate):
        by_name = evaluate("aif", limit=1, plugin_options={"ratio": 0.5, "prune": True})
        given = evaluate(Aif(ratio=0.5), limit=1, plugin_options={"prune": True})
        assert given.n_reused == 1 and given.manifest == by_name.manifest

    def test_arrays_on_a_probe_tell_its_runs_apart(self, evaluate):
        class Steer(Probe):
            model_config = ConfigDict(arbitrary_types_allowed=True)
            name = "steer"
            keep = "all"
            vector: np.ndarray
            _offset: float = 0.0

            def run(self, trace):
                return Finding({"sum": self.vector.sum() + self._offset})

        def found(probe):
            run = evaluate(probe, TWO[:1], out=None)
            return run.samples[0].probe["sum"], run.n_reused

        moved = Steer(vector=np.ones(3))
        moved._offset = 1.0
        probes = [Steer(vector=np.ones(3)), Steer(vector=np.zeros(3)), moved, moved]
        assert list(map(found, probes)) == [(3, 0), (0, 0), (4, 0), (4, 1)]

    def test_samples_are_asked_as_they_are(self, evaluate, tiny):
        run = evaluate("baseline", TWO)
        replies = [reply.text for reply in tiny().replies(tiny().trace(TWO))]
        assert [record.prediction for record in run.samples] == replies
        assert run.summary.metrics["accuracy"].value == 0
        with pytest.raises(UsageError, match="questions, answers or media files have changed"):
            evaluate("baseline", [PICTURE, replace(TWO[1], prompt="Or?")])

    def test_a_dataset_gives_the_run_that_its_file_gives(self, evaluate):
        import datasets

        rows = {
            "image": [Image.open(evaluate.data.with_name(f"{n}.png")) for n in (1, 0)],
            "question": ["Is it?"] * 2,
            "answer": [1, 1],
        }
        dataset = datasets.Dataset.from_dict(rows).select([1, 0])
        dataset = dataset.cast_column("answer", datasets.ClassLabel(names=["no", "yes"]))
        paths = datasets.Dataset.from_dict(rows | {"image": ["data/0.png", "data/1.png"]})
        from_file, *given = (
            [(r.prompt, r.prediction, r.references) for r in run.samples]
            for run in (
                evaluate("baseline", limit=2),
                evaluate("baseline", dataset, out="pictures"),
                evaluate("baseline", paths.map(lambda _: {"answer": "yes"}), out="paths"),
            )
        )
        assert given == [from_file, from_file]
        with pytest.raises(UsageError, match="Choose one split"):
            evaluate("baseline", datasets.DatasetDict(test=dataset))

    def test_ask_takes_a_pil_picture(self, evaluate, tiny):
        files = [evaluate.data.with_name(f"{n}.png") for n in (0, 1)]
        settings = {"model": tiny(), "quiet": True, "task_options": {"max_new_tokens": 2}}
        by_file, by_picture, other = (
            flowbench.ask(picture, "What?", "sensitivity", box=(1, 1, 30, 30), **settings)
            for picture in (files[0], *map(Image.open, files))
        )
        assert by_file.samples[0].probe == by_picture.samples[0].probe != other.samples[0].probe


def test_what_cannot_work_is_refused_with_the_reason(evaluate, tiny, tiny_folder, tmp_path):
    class Mine(Probe):
        name = "mine"

    class Nameless(Probe):
        pass

    spread, messages = {"model": tiny_folder(), "workers": 2}, [{"role": "user", "content": "?"}]
    for call, words in [
        (lambda: evaluate(Mine, **spread), "cannot be given the probe mine"),
        (lambda: evaluate("aif", TWO, **spread), "cannot be given the samples"),
        (lambda: evaluate(Nameless), "Nameless needs a name"),
        (lambda: evaluate(len), "a class or an object of flowbench.Probe"),
        (lambda: evaluate([Aif(), Aif(ratio=0.1)]), "use --sweep"),
        (lambda: evaluate("aif", [PICTURE, "demo"]), "also holds 'demo'"),
        (lambda: evaluate("aif", TWO, data=evaluate.data), "would not be read"),
        (lambda: evaluate("aif", TWO, task_options={"template": "a{question}"}), "template would"),
        (lambda: evaluate(model=tiny().module), "Wrap a loaded model first"),
        (lambda: flowbench.ask("a.png", messages), "one text, not a list"),
        (lambda: flowbench.ask(np.zeros((9, 9, 3)), "?"), "a file or a PIL picture"),
        (lambda: flowbench.load_model(tiny().module), "needs its processor"),
        (lambda: flowbench.load_model(tiny().module, dtype="float16"), "has its dtype"),
    ]:
        with pytest.raises(UsageError, match=words):
            call()
    assert not (tmp_path / "run").exists()


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("is_wrapped", [True, False])
def test_a_model_in_memory_is_another_model_once_it_is_changed(evaluate, tiny_folder, is_wrapped):
    def load():
        if not is_wrapped:
            return flowbench.load_model(tiny_folder(), device="cpu")
        module = transformers.AutoModelForImageTextToText.from_pretrained(tiny_folder())
        processor = transformers.AutoProcessor.from_pretrained(tiny_folder())
        return flowbench.load_model(module, processor=processor)

    model, expected = load(), evaluate("baseline", TWO, out="expected").samples
    assert evaluate("baseline", TWO, model=model).samples == expected
    assert evaluate("baseline", TWO, model=load()).n_reused == 2

    head = model.module.get_output_embeddings()
    with (
        head.register_forward_hook(lambda module, args, output: -output),
        pytest.raises(UsageError, match="weights or files have changed"),
    ):
        evaluate("baseline", TWO, model=model)
    assert evaluate("baseline", TWO, model=model).n_reused == 2
    head.weight.data[0] += torch.ones(())
    with pytest.raises(UsageError, match="weights or files have changed"):
        evaluate("baseline", TWO, model=model)
