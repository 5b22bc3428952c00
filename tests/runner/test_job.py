import pytest

from flowbench import Media, Probe, Sample, Task
from flowbench.results.records import Settings
from flowbench.runner.job import Job


class CountsWords(Task):
    def prepare(self, samples):
        """As CIDEr, which counts the words of all references."""


class DrawsControls(Probe):
    def prepare(self, model, samples, seed):
        """As a probe that draws its controls from other samples."""


@pytest.mark.parametrize(
    ("task", "probe", "goes_stale"),
    [(Task(), Probe(), False), (CountsWords(), Probe(), True), (Task(), DrawsControls(), True)],
)
def test_a_limited_run_hashes_only_what_it_uses(tmp_path, task, probe, goes_stale):
    def fingerprint(references, pictures):
        split = []
        for n, (reference, picture) in enumerate(zip(references, pictures, strict=True)):
            (tmp_path / f"{n}.png").write_text(picture)
            split.append(Sample(str(n), (Media.picture(tmp_path / f"{n}.png"),), "q", (reference,)))
        settings = Settings(plugin="p", task="t", model="m", limit=1)
        return Job(settings, probe, task, None, split).data_fingerprint

    first = fingerprint("ab", "xy")
    assert first not in (fingerprint("cb", "xy"), fingerprint("ab", "zy"))
    assert fingerprint("ab", "xz") == first
    assert (fingerprint("ac", "xy") != first) == goes_stale
