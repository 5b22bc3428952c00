"""Probes, one file each."""

from flowbench import Probe, hookimpl
from flowbench_plugins.probes.ablation import Ablation
from flowbench_plugins.probes.aif import Aif
from flowbench_plugins.probes.baseline import Baseline
from flowbench_plugins.probes.flow import Flow
from flowbench_plugins.probes.injection import Injection
from flowbench_plugins.probes.knockout import Knockout
from flowbench_plugins.probes.lens import Lens
from flowbench_plugins.probes.sensitivity import Sensitivity
from flowbench_plugins.probes.vcd import Vcd
from flowbench_plugins.probes.vicrop import ViCrop


@hookimpl
def flowbench_probes() -> list[type[Probe]]:
    return [Baseline, Aif, Flow, Ablation, Injection, Lens, Knockout, Sensitivity, Vcd, ViCrop]
