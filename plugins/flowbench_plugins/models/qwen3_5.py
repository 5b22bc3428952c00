from collections.abc import Mapping
from typing import ClassVar

from flowbench import Capability
from flowbench_plugins.models.qwen3_vl import Qwen3VL


class Qwen35(Qwen3VL):
    """Qwen3.5, dense or a mixture of experts. Three layers of four have linear attention."""

    name = "qwen3_5"
    model_types = ("qwen3_5", "qwen3_5_moe")
    lacks: ClassVar[Mapping[Capability, str]] = {
        Capability.FREE_ORDER: "its linear-attention layers read every row, in the prompt's order"
    }
