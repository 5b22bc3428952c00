"""The bridge to lmms-eval, both ways."""

from importlib.util import find_spec
from typing import Any

from flowbench.errors import UsageError


def require_lmms() -> None:
    if find_spec("lmms_eval") is None:
        raise UsageError("This needs lmms-eval. In flowbench's folder, run: pip install '.[lmms]'")


def manifests() -> list[Any]:
    """The entry point by which lmms-eval finds `--model flowbench`."""
    from lmms_eval.models.registry_v2 import ModelManifest

    simple, chat = (f"flowbench.lmms.model.{name}" for name in ("SimpleModel", "ChatModel"))
    return [ModelManifest("flowbench", simple_class_path=simple, chat_class_path=chat)]
