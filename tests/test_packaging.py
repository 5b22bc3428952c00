import os
import shutil
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from support import ROOT


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    for project in (ROOT, ROOT / "examples/flowbench-example"):
        run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=project)
    return sorted(folder.iterdir())


def test_the_wheel_installs_three_packages_and_their_data(wheels):
    names = zipfile.ZipFile(wheels[1]).namelist()
    tops = {name.split("/")[0] for name in names if ".dist-info" not in name}
    assert tops == {"flowbench", "flowbench_plugins", "flowbench_tasks"}
    assert {"flowbench_tasks/photos/cat.jpg", "flowbench/report/assets/page.js"} <= set(names)


def test_in_a_new_environment_the_main_job_and_the_example_package_work(
    wheels, tiny_folder, tmp_path
):
    """The new environment borrows this one's torch and the like, but not its flowbench."""
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        "--no-index",
        *wheels,
    )
    packages = Path(run(python, "-c", "import site; print(site.getsitepackages()[0])").strip())
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    assert run(python, "-c", "import flowbench; print(flowbench.__file__)").startswith(
        str(packages)
    )

    command = python.with_name("flowbench")
    assert all(
        name in run(command, "list")
        for name in ("halves", "colours", "mistral3", "flowbench-example")
    )
    assert "fixed" in run(
        command,
        "eval",
        "--plugin",
        "aif",
        "--task",
        "demo",
        "--model",
        tiny_folder(),
        "-T",
        "max_new_tokens=2",
    )
    folder = Path(run(command, "lmms-tasks").strip())
    assert any("flowbench_colours" in file.read_text() for file in folder.glob("*.yaml"))
    tests = shutil.copytree(ROOT / "examples/flowbench-example/tests", tmp_path / "their_tests")
    clean = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST")}
    assert "3 passed" in run(python, "-m", "pytest", tests, env=clean)
