from flowbench import Adapter, Probe, Task, hookimpl
from flowbench_example.colours import Colours
from flowbench_example.halves import Halves
from flowbench_example.mistral3 import Mistral3


@hookimpl
def flowbench_probes() -> list[type[Probe]]:
    return [Halves]


@hookimpl
def flowbench_tasks() -> list[type[Task]]:
    return [Colours]


@hookimpl
def flowbench_models() -> list[type[Adapter]]:
    return [Mistral3]
