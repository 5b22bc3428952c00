from flowbench import BoxUnits, Encoding
from flowbench_plugins.models.qwen2_5_vl import Qwen25VL


class Qwen2VL(Qwen25VL):
    """Qwen2-VL."""

    name = "qwen2_vl"
    model_types = ("qwen2_vl",)

    def box_units(self, encoding: Encoding) -> BoxUnits:
        return BoxUnits.up_to(1000, encoding.clips[0].size)
