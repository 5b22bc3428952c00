"""Starts or joins a Ray cluster."""

import os
import secrets
import signal
import site
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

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
    with patch.dict(os.environ, private if address is None else {}):  # read when Ray is imported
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
                    signal.signal(signal.SIGTERM, handler)  # Ray puts its own in
                yield variables
            finally:
                ray.shutdown()


def _start(home: Path) -> dict[str, str]:
    import ray

    # Even with statistics off, Ray asks cloud metadata servers where it runs, unless it finds this
    # file in its home. So its own processes get another home, and the workers get theirs back.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with patch.dict(os.environ, HOME=str(home), PYTHONUSERBASE=site.getuserbase()):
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
