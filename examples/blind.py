"""A plugin in one file: flowbench eval --load examples/blind.py --plugin blind --task demo"""

from flowbench import Cut, Finding, Probe, hookimpl


class Blind(Probe):
    """Answer with the whole picture hidden from the text."""

    name = "blind"
    keep = "all"
    changes_answer = True

    def run(self, trace):
        return Finding(answer=trace.cut(Cut(trace.group("image"), trace.group("after_image"))))


@hookimpl
def flowbench_probes():
    return [Blind]
