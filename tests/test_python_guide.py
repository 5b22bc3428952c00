"""The guide's and the README's Python, and how its objects look in a notebook."""

import base64
import io
import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import flowbench
from flowbench.testing import Literal
from support import PICTURE, ROOT, VIDEO


def recipes(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture
def run(tiny, monkeypatch):
    model = tiny(do_image_splitting=False)
    monkeypatch.setattr(flowbench, "load_model", lambda **options: model)

    def run(page):
        names = {}
        for recipe in recipes(page):
            exec(recipe, names)
        return names

    return run


def test_the_guides_recipes_are_short_and_do_what_they_say(run, tmp_path):
    names = run("docs/python.md")
    assert max(len(recipe.splitlines()) for recipe in recipes("docs/python.md")[1:]) <= 15
    cat, image, _, last = names["cat"], *names["effects"].values
    assert last[-1] == pytest.approx(1, abs=1e-3) and image[-1] == pytest.approx(0, abs=1e-3)
    assert names["boosted"].reply.tokens == Literal(cat.model, cat.sample).greedy(
        8, names["boosted"].edit
    )
    assert np.load(tmp_path / "layer-5.npy").shape == (len(cat.reply.tokens), 48)
    assert all(len(pictures(names[name])) == 1 for name in ("cat", "where", "effects", "saliency"))


def test_the_readmes_snippet_runs(run, capsys):
    assert len(run("README.md")["trace"].reply.tokens) > 0 and capsys.readouterr().out


def pictures(shown):
    found = re.findall(r'base64,([^"]+)', shown._repr_html_())
    return [Image.open(io.BytesIO(base64.b64decode(png))) for png in found]


def test_a_trace_shows_text_as_text_with_or_without_media(tiny):
    sample = replace(VIDEO, prompt="<img src=x onerror=alert(1)>")
    with_video, text_only = tiny().trace([sample, replace(sample, media=())])
    assert with_video._repr_html_().count("<img") == 1 and "&lt;" in with_video._repr_html_()
    assert "<img" not in text_only._repr_html_()


def test_a_map_is_brightest_where_its_values_are(tiny):
    [trace] = tiny(do_image_splitting=False).trace([PICTURE])
    left = trace.patches.box[:, 0] < 100
    first, second = (
        np.asarray(pictures(trace.patch_map(flags))[0].convert("L"), float)
        for flags in (left, ~left)
    )
    middle = first.shape[1] // 2
    assert (first - second)[:, :middle].mean() > 20 > -20 > (first - second)[:, middle:].mean()
