from pathlib import Path

import lmms_eval
import pytest
from lmms_eval.utils import load_yaml_config

from flowbench.lmms import catalogue
from flowbench.lmms.judges import find_judge

PACKAGE = Path(lmms_eval.__file__).parent


@pytest.fixture(autouse=True)
def no_judge_is_switched_on(monkeypatch):
    monkeypatch.delenv("USE_LLM_JUDGE", raising=False)


def is_judged(name):
    file = catalogue.task_manager().task_index[name]["yaml_path"]
    return find_judge(load_yaml_config(file, mode="simple"), PACKAGE) is not None


def test_tasks_that_call_a_judge_are_found_from_their_source():
    judged = ["tempcompass_multi_choice", "mmvet", "mathvista_testmini_cot", "llava_in_the_wild"]
    judged += ["mmbench_en_dev", "egoschema", "short_test", "emma-mini"]
    local = [
        "pope",
        "chartqa",
        "textvqa_val",
        "gqa",
        "ai2d",
        "docvqa_val",
        "mme",
        "coco2014_cap_val",
    ]
    local += ["mmmu_val", "mathvision_testmini", "egoschema_subset", "stare_folding_nets"]
    assert list(filter(is_judged, judged + local)) == judged


def test_a_judge_counts_when_the_environment_switches_it_on(monkeypatch):
    assert not is_judged("mmstar_reasoning")
    monkeypatch.setenv("USE_LLM_JUDGE", "True")
    assert is_judged("mmstar_reasoning")


CLIENT = "from openai import OpenAI\nclient = OpenAI()\ndef ask(): client.responses.create()\n"


@pytest.mark.parametrize(
    ("source", "judged"),
    [
        (CLIENT + "def score(): return 1", False),
        (CLIENT + "def score(): return 1\nif __name__ == '__main__': ask()", False),
        (CLIENT + "def score(): return ask()", True),
        (CLIENT + "ask()\ndef score(): return 1", True),
        (CLIENT + "WAYS = {'a': ask}\ndef score(): return WAYS['a']()", True),
        (CLIENT + "class A:\n def f(self): ask()\ndef score(): return A().f()", True),
        (CLIENT + "def score(x):\n if x == 'a': ask()", True),
        ("def score():\n from requests import post as send\n send()", True),
        ("import requests\nup = requests.post()\ndef score(): return 1", True),
        ("import requests\ndef score(): requests.get()", False),
        ("from other import ask\ndef score(): ask()", True),
        ("from other import *\ndef score(): ask()", True),
        ("from . import other\ndef score(): other.ask()", True),
        ("import other\ndef score(): other.count()", False),
    ],
)
def test_only_what_the_task_reaches_counts(tmp_path, source, judged):
    (tmp_path / "other.py").write_text(CLIENT + "def count(): return 1")
    (tmp_path / "utils.py").write_text(source)
    (tmp_path / "a.yaml").write_text("metric_list:\n- aggregation: !function utils.score")
    config = load_yaml_config(str(tmp_path / "a.yaml"), mode="simple")
    assert (find_judge(config, PACKAGE) is not None) == judged
