from flowbench import Adapter, Probe, Task, hookimpl
from flowbench_example.colours import Colours
from flowbench_example.halves import Halves
from flowbench_example.qwen2_vl import Qwen2VL


@hookimpl
def flowbench_probes() -> list[type[Probe]]:
    return [Halves]


@hookimpl
def flowbench_tasks() -> list[type[Task]]:
    return [Colours]


@hookimpl
def flowbench_models() -> list[type[Adapter]]:
    return [Qwen2VL]
