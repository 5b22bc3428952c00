import flowbench
from flowbench import Cut, Explanation, Finding, Overlay, Piece, Probe, Record, Run, Shading


class Halves(Probe):
    """Hide the left, then the right half of the picture from the text."""

    name = "halves"

    first_layer: int = 0
    """The cut holds from this layer on."""

    def run(self, trace: "flowbench.Trace") -> Finding:
        left = trace.patches.box[:, [0, 2]].mean(axis=1) < trace.clips[0].size[0] / 2
        layers = range(self.first_layer, trace.model.depth)
        conditions = {
            name: trace.cut(Cut(trace.patch_group(half), trace.group("after_image"), layers))
            for name, half in (("without left", left), ("without right", ~left))
        }
        arrays = {"patches": trace.patches.table(), "left": left.nonzero()[0]}
        return Finding(arrays=arrays, conditions=conditions)

    def explain(self) -> Explanation:
        return Explanation("The model answered again with each half of the picture hidden.")

    def view(self, run: Run, record: Record) -> list[Piece]:
        arrays = run.arrays(record)
        left = Shading("left half", chosen=arrays["left"].tolist())
        return [Overlay(title="Halves", patches=arrays["patches"].tolist(), shadings=[left])]
