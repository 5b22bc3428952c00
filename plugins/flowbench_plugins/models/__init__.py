"""Model adapters, one file a family."""

from flowbench import Adapter, hookimpl
from flowbench_plugins.models.gemma3 import Gemma3
from flowbench_plugins.models.gemma4 import Gemma4
from flowbench_plugins.models.internvl import InternVL
from flowbench_plugins.models.llava import Llava
from flowbench_plugins.models.llava_next import LlavaNext
from flowbench_plugins.models.llava_next_video import LlavaNextVideo
from flowbench_plugins.models.llava_onevision import LlavaOnevision
from flowbench_plugins.models.mllama import Mllama
from flowbench_plugins.models.qwen2_5_vl import Qwen25VL
from flowbench_plugins.models.qwen2_vl import Qwen2VL
from flowbench_plugins.models.qwen3_5 import Qwen35
from flowbench_plugins.models.qwen3_vl import Qwen3VL
from flowbench_plugins.models.smolvlm import SmolVLM


@hookimpl
def flowbench_models() -> list[type[Adapter]]:
    return [
        SmolVLM,
        Llava,
        LlavaNext,
        LlavaNextVideo,
        LlavaOnevision,
        Qwen2VL,
        Qwen25VL,
        Qwen3VL,
        Qwen35,
        Mllama,
        Gemma3,
        Gemma4,
        InternVL,
    ]
