import os
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

import flowbench
from devices import DEVICE

if "PYTEST_XDIST_WORKER" in os.environ:
    share = (os.cpu_count() or 1) // int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.environ["OMP_NUM_THREADS"] = str(max(1, share))

# The tests get a cache of their own, but models are downloaded once.
os.environ.setdefault(
    "HF_HOME", str(Path(os.getenv("XDG_CACHE_HOME", Path.home() / ".cache"), "huggingface"))
)

SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party benchmark samples and expected values, beside the checkout."""
    if not (SHARED / "data").is_dir():
        pytest.skip("needs third-party benchmark samples in ../shared, which we may not ship")
    return SHARED


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """From a family's name to its tiny checkpoint."""
    import tiny_models

    return cache(lambda family="smolvlm": tiny_models.save(family, tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="session")
def tiny(tiny_folder):
    """From a family's name, and -M options, to its tiny model."""
    return cache(
        lambda family="smolvlm", dtype="float32", **options: flowbench.load_model(
            tiny_folder(family), dtype=dtype, device=DEVICE, **options
        )
    )


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process: its status, output and errors."""
    from flowbench.cli import main

    def run(*words):
        capsys.readouterr()
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
