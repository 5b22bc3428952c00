import json
import os
import socket
import subprocess
import sys

import flowbench
from lmms.evaluations import in_lmms
from support import questions


def test_two_processes_of_the_command_line_give_the_replies_of_one(
    cli, tiny_folder, tiny, tmp_path
):
    data = questions(tmp_path / "data", 5, 1)  # an odd number, so that one process is padded
    _, out, _ = cli("lmms-tasks", "--data", f"custom={data}", "-T", "custom.max_new_tokens=3")
    folder = out.strip()
    arguments = f"pretrained={tiny_folder()},plugin=aif,order=random,layers=[1;4]"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # Without --multi_gpu accelerate starts one process. With no GPU in sight, they use the CPU.
    launch = f"--multi_gpu --num_processes 2 --main_process_ip 127.0.0.1 --main_process_port {port}"
    command = [sys.executable, "-m", "accelerate.commands.launch", *launch.split()]
    command += ["-m", "lmms_eval", "--model", "flowbench", "--model_args", arguments]
    command += ["--tasks", "flowbench_custom", "--include_path", folder]
    loopback = socket.if_indextoname(1)
    done = subprocess.run(
        [*command, "--log_samples", "--output_path", "out"],
        capture_output=True,
        text=True,
        env=os.environ | {"GLOO_SOCKET_IFNAME": loopback, "CUDA_VISIBLE_DEVICES": ""},
        timeout=280,
    )
    log = (tmp_path / "out").rglob("*samples*.jsonl")
    logged = [json.loads(line) for file in log for line in file.read_text().split("\n")[:-1]]
    assert [row["doc_id"] for row in logged] == [0, 2, 4, 1, 3], done.stderr
    logged.sort(key=lambda row: row["doc_id"])
    run = flowbench.evaluate(
        "aif",
        "custom",
        data=data,
        model=tiny(),
        plugin_options={"order": "random", "layers": [1, 4]},
        task_options={"max_new_tokens": 3},
    )
    of_one, _ = in_lmms("flowbench_custom", arguments, folder)
    assert [row["accuracy"]["prediction"] for row in logged] == of_one
    assert of_one == [record.prediction for record in run.samples]
    assert len(set(of_one)) > 1


def test_a_failed_sample_of_ours_is_left_out_as_in_a_run(cli, tiny_folder, tmp_path, monkeypatch):
    data = questions(tmp_path / "data", 2, 1)
    (tmp_path / "data/1.png").write_bytes(b"no picture")
    _, folder, _ = cli("lmms-tasks", "--data", f"custom={data}", "-T", "custom.max_new_tokens=3")
    monkeypatch.setattr("flowbench.model.prompts.Prompter.spell", lambda *a, **k: "yes")
    replies, metrics = in_lmms("flowbench_custom", f"pretrained={tiny_folder()}", folder.strip())
    assert replies == ["yes", ""] and metrics["accuracy,none"] == 1


def test_star_and_the_chain_of_thought_run_in_lmms_eval(cli, shared, tiny, tiny_folder):
    places = {"star": shared / "data/star", "chartqa_cot": shared / "data/chartqa"}
    words = [word for name, place in places.items() for word in ("--data", f"{name}={place}")]
    folder = cli("lmms-tasks", *words, "-T", "max_new_tokens=4")[1].strip()
    for (name, place), plugin in zip(places.items(), ("injection", "vcd"), strict=True):
        replies, metrics = in_lmms(
            f"flowbench_{name}", f"pretrained={tiny_folder()},plugin={plugin}", folder, limit=5
        )
        run = flowbench.evaluate(
            plugin, name, data=place, model=tiny(), limit=5, task_options={"max_new_tokens": 4}
        )
        assert replies == [record.prediction for record in run.samples]
        assert metrics["accuracy,none"] == run.summary.metrics["accuracy"].value


def test_without_the_extra_it_says_how_to_get_it(cli, tiny_folder, monkeypatch):
    monkeypatch.setattr("flowbench.lmms.find_spec", lambda name: None)
    for words in (
        ["lmms-tasks"],
        ["eval", "--plugin", "aif", "--task", "lmms:pope", "--model", tiny_folder()],
    ):
        status, _, err = cli(*words)
        assert status == 2 and "pip install '.[lmms]'" in err
