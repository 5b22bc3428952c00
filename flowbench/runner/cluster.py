"""Starts or joins a Ray cluster."""

import os
import secrets
import signal
import site
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from flowbench.errors import FlowbenchError, UsageError


@contextmanager
def cluster(address: str | None) -> Iterator[dict[str, str]]:
    """Connect, and give the environment variables that workers need."""
    private = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: listen on the loopback only
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_worker_niceness": "0",  # or any other job on the machine starves the workers
    }
    with _environment(private if address is None else {}):  # read when Ray is imported
        try:
            import ray
        except ImportError:
            raise UsageError(
                "Several workers need Ray. In flowbench's folder, run: pip install '.[ray]'"
            ) from None
        if ray.is_initialized():
            yield {}
            return
        with tempfile.TemporaryDirectory() as home:
            try:
                handler = signal.getsignal(signal.SIGTERM)
                variables = _start(Path(home)) if address is None else _join(address)
                if threading.current_thread() is threading.main_thread():
                    signal.signal(signal.SIGTERM, handler)  # Ray has installed its own
                yield variables
            finally:
                ray.shutdown()


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set variables for the block. Afterwards, whatever Ray has set is undone too."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in set(os.environ) - set(before):
            del os.environ[name]
        os.environ.update(before)


def _start(home: Path) -> dict[str, str]:
    import ray

    # Even with statistics off, Ray asks cloud metadata servers where it runs, unless it finds this
    # file in its home. So its own processes get another home, and the workers get theirs back.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with _environment({"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}):
        ray.init(
            "local",
            include_dashboard=False,
            log_to_driver=False,
            logging_level="ERROR",
            object_store_memory=2**29,
            _node_ip_address="127.0.0.1",
        )
    return {"HOME": str(Path.home())}


def _join(address: str) -> dict[str, str]:
    import ray

    try:
        ray.init(address, log_to_driver=False, logging_level="ERROR")
    except (ConnectionError, ValueError) as error:
        raise FlowbenchError(f"Cannot join the Ray cluster at {address}: {error}") from None
    return {}
