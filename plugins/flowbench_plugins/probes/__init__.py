"""Probes, in a folder for each paper or theme."""

from flowbench import Probe, hookimpl
from flowbench_plugins.probes.aif.probe import Aif
from flowbench_plugins.probes.baseline import Baseline
from flowbench_plugins.probes.causal.activations import Activations
from flowbench_plugins.probes.causal.heads import Heads
from flowbench_plugins.probes.causal.patching import Patching
from flowbench_plugins.probes.circuits.ablation import Ablation
from flowbench_plugins.probes.circuits.amplify import Amplify
from flowbench_plugins.probes.circuits.frame_order import FrameOrders
from flowbench_plugins.probes.circuits.injection import Injection
from flowbench_plugins.probes.circuits.knockout import Knockout
from flowbench_plugins.probes.circuits.lens import Lens
from flowbench_plugins.probes.circuits.sensitivity import Sensitivity
from flowbench_plugins.probes.flow.probe import Flow
from flowbench_plugins.probes.rivals.beams import Beams
from flowbench_plugins.probes.rivals.cca import Cca
from flowbench_plugins.probes.rivals.fastv import FastV
from flowbench_plugins.probes.rivals.opera import Opera
from flowbench_plugins.probes.rivals.pai import Pai
from flowbench_plugins.probes.rivals.var import Var
from flowbench_plugins.probes.rivals.vcd import Vcd
from flowbench_plugins.probes.rivals.vicrop import ViCrop


@hookimpl
def flowbench_probes() -> list[type[Probe]]:
    return [
        Baseline,
        Aif,
        Flow,
        Ablation,
        Injection,
        Lens,
        Knockout,
        Sensitivity,
        Amplify,
        FrameOrders,
        Patching,
        Heads,
        Activations,
        Vcd,
        ViCrop,
        Beams,
        Opera,
        Cca,
        Var,
        Pai,
        FastV,
    ]
