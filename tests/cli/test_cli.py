import shlex
import subprocess
import sys

import pytest
from PIL import Image

import flowbench
from flowbench.inputs.options import parse_sweeps
from flowbench.model import loading
from flowbench_tasks.demo import PHOTOS
from support import questions, write_video


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--plugin aiff --task demo", "Did you mean 'aif'?"),
        ("--plugin aif --task pop", "Choose from: ask, chair"),
        ("--plugin aif --task demo -P rul=gain", "Did you mean 'rule'?"),
        ("--plugin aif --task demo -P rule=best", "'shift', 'gain' or 'normalised'"),
        ("--plugin aif --task demo -P ratio=2", "less than or equal to 1"),
        ("--plugin aif --task demo -P ratio", "KEY=VALUE"),
        ("--plugin flow --task demo -P flows=image-last", "SOURCE->TARGET"),
        ("--plugin aif --task demo -T template={q}", "({question})"),
        ("--plugin aif --task demo -M do_image_split=false", "Did you mean 'do_image_splitting'?"),
        ("--plugin aif --task demo -M do_image_splitting=maybe", "valid boolean"),
        ("--plugin aif --task demo --limit 0", "greater than 0"),
        ("--plugin aif --task demo --dtype half", "bfloat16"),
        ("--plugin aif --task custom", "needs --data FILE"),
        ("--plugin aif --task pope --data nowhere", "does not exist"),
        ("--plugin aif --task demo,pope --data here", "TASK=PATH"),
        ("--plugin aif --task demo --model .", "not a transformers checkpoint"),
        ("--plugin vcd --task demo -T scoring=probability", "scoring=reply"),
        (
            "--plugin aif,flow --task demo -P rul=gain",
            "of aif or flow: 'rul'. Did you mean 'rule'?",
        ),
        ("--plugin aif,flow --task demo -P lens.tokens=all", "'lens' is not among aif, flow"),
        ("--plugin aif,flow --task demo --keep lens=all", "Choose from: aif, flow"),
        ("--plugin aif --task demo --keep right", "'correct', 'wrong' or 'all'"),
        ("--plugin aif --task demo --until-kept many", "valid integer"),
        ("--plugin aif --task demo --sweep aif.ratio=0.1,2", "less than or equal to 1"),
        ("--plugin aif --task demo --sweep aif.ratios=0.1", "Did you mean 'aif.ratio'?"),
        ("--plugin aif --task demo --sweep ratio=0.1,0.10", "a value twice"),
        ("--plugin aif --task demo --sweep ratio=", "needs a list of values"),
        ("--plugin aif --task demo --sweep ratio=0.1,0.2 -P ratio=1", "another value too"),
        ("--plugin aif,knockout --task demo --sweep layers=[0,1],[2,3]", "or knockout.layers"),
    ],
)
def test_a_wrong_name_or_value_exits_2_before_a_model_loads(
    cli, tiny_folder, tmp_path, monkeypatch, words, message
):
    monkeypatch.setattr(loading, "load_checkpoint", None)
    status, _, err = cli("eval", "--model", tiny_folder(), *words.split())
    assert status == 2 and message in err
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("words", "message"), [("-P layers=[0,6]", "this model has 0 to 5"), ("--device gpu", "cuda:N")]
)
def test_what_only_the_model_can_tell_is_refused_before_a_result(
    cli, tiny_folder, tmp_path, words, message
):
    status, _, err = cli(
        "eval",
        "--plugin",
        "aif",
        "--task",
        "demo",
        "--model",
        tiny_folder(),
        "--out",
        "run",
        *words.split(),
    )
    assert status == 2 and message in err and not (tmp_path / "run").exists()


def test_the_recorded_command_repeats_the_run(cli, tiny_folder):
    options = [
        "-P",
        "rule=gain",
        "-T",
        "template=Say: {question}\nnow",
        "-T",
        "max_new_tokens=2",
        "-M",
        'size={"longest_edge":64}',
    ]
    status, out, _ = cli(
        "eval",
        "--plugin",
        "aif",
        "--task",
        "demo",
        "--limit",
        7,
        "--model",
        tiny_folder(),
        "--out",
        "a",
        *options,
    )
    assert status == 0
    assert all(
        words in out
        for words in ("aif (rule: gain)", "baseline", "fixed", "Chosen ratios", "7 seen")
    )
    first = flowbench.load_run("a")
    assert cli(*shlex.split(first.manifest.command)[1:], "--out", "b")[0] == 0
    assert flowbench.load_run("b").samples == first.samples


def test_several_tasks_share_one_load_of_the_model(cli, tiny_folder, tmp_path, monkeypatch):
    loads, stock = [], loading.load_checkpoint
    monkeypatch.setattr(loading, "load_checkpoint", lambda *args: loads.append(1) or stock(*args))
    status, *_ = cli(
        *(
            "eval",
            "--plugin",
            "baseline",
            "--task",
            "demo,custom",
            "--model",
            tiny_folder(),
            "--out",
            "both",
        ),
        *(
            "--data",
            f"custom={questions(tmp_path)}",
            "-T",
            "max_new_tokens=1",
            "-T",
            "demo.subset=3",
        ),
    )
    assert (status, len(loads)) == (0, 1)
    assert [flowbench.load_run(f"both/{name}").summary.n for name in ("demo", "custom")] == [3, 8]


def test_a_study_ends_with_its_comparison_and_says_what_it_reuses(cli, tiny_folder, monkeypatch):
    monkeypatch.setattr("flowbench.api.publishing.write_report", lambda runs, out: None)
    study = "--plugin baseline,aif -P aif.ratio=0.5 --sweep aif.layers=[0,2],[3,5] --out study"
    words = ["eval", "--task", "demo", "-T", "max_new_tokens=1", "--model", tiny_folder()]
    status, out, _ = cli(*words, *study.split(), "--limit", 2)
    assert status == 0 and "reused" not in out
    assert "layers: (3, 5)" in out.partition("Comparison")[2]
    assert "flowbench report study/baseline study/aif-layers=0,2 study/aif-layers=3,5" in out
    status, out, err = cli(*words, *study.split(), "--limit", 3)
    assert status == 0 and out.count("2 reused") == err.count("Reused 2 samples") == 3
    assert "reused" not in cli(*words, *study.split(), "--limit", 1, "--fresh")[1]
    status, _, err = cli(*words, "--plugin", "baseline", "--out", "study")
    assert status == 2 and "to go on with that run alone" in err


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0.1, 0.3,null", [0.1, 0.3, None]),
        ("[0.1,0.3]", [0.1, 0.3]),
        ("[0,9],[10,19]", [[0, 9], [10, 19]]),
        ("image->last,text->last", ["image->last", "text->last"]),
        ('{question},"Well, \\"so\\": {question}"', ["{question}", 'Well, "so": {question}']),
    ],
)
def test_a_sweeps_values_are_split_at_the_commas_outside_brackets_and_quotes(text, values):
    assert parse_sweeps([f"key={text}"]) == {"key": values}


def test_ask_takes_a_picture_or_a_video(cli, tiny_folder, tmp_path):
    status, out, _ = cli(
        "ask", PHOTOS / "cat.jpg", "[b]What?", "--plugin", "aif", "--model", tiny_folder()
    )
    assert status == 0 and "[b]What?" in out and "baseline" in out
    video = write_video(tmp_path / "v.mp4", [Image.effect_noise((64, 48), 90).convert("RGB")] * 4)
    status, out, _ = cli(
        "ask", video, "What?", "--plugin", "ablation", "--box", 1, 1, 9, 9, "--model", tiny_folder()
    )
    assert status == 0 and "object+2" in out
    status, _, err = cli("ask", "missing.png", "What?", "--model", tiny_folder())
    assert status == 1 and "no picture at" in err


def test_help_and_list_do_not_import_heavy_libraries():
    script = (
        "import sys; from flowbench.cli import main; main(['list']); main(['list', 'aif', 'lmms']);"
        "heavy = {'torch', 'transformers', 'datasets', 'scipy', 'pandas', 'matplotlib'};"
        "print(heavy & set(sys.modules))"
    )
    out = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert out.endswith("set()\n")
    assert all(
        words in out
        for words in ("llava_next_video", "flowbench-mllm", "One of: shift, gain", "allow_judge")
    )
