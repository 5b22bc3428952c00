"""The metrics of several runs on their common samples, and their differences from the first."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from flowbench.errors import FlowbenchError, UsageError
from flowbench.host.outcome import ScoredAnswers
from flowbench.host.run_plugins import task_of
from flowbench.host.task import Task
from flowbench.inputs.options import unknown
from flowbench.report.captions import official_beside_ours
from flowbench.report.cells import heading, in_shown_units
from flowbench.report.comparison.benchmarks import benchmark_names
from flowbench.report.comparison.names import method_names
from flowbench.report.comparison.pairing import Match, match_samples
from flowbench.report.comparison.settings import differing_settings, value_texts
from flowbench.results.records import MEAN_SCORE, Record, overall
from flowbench.results.run import Run
from flowbench.results.statistics import Difference, Estimate

UNDEFINED = Estimate(math.nan)


@dataclass(frozen=True)
class Method:
    """One run's results. Shares are in percent."""

    name: str
    run: Run
    values: dict[str, Estimate]
    differences: dict[str, Difference]
    """From the benchmark's first method, which has none itself."""
    fixed: int | None
    broken: int | None
    n_unreadable: int
    n_cut_off: int


@dataclass(frozen=True)
class Comparison:
    """The runs on one benchmark."""

    benchmark: str
    n_samples: int
    n_pictures: int
    headings: dict[str, str]
    """The metrics to show, each with its heading."""
    methods: list[Method]
    notes: list[str]


def compare_runs(runs: Sequence[Run], metrics: Sequence[str] = ()) -> list[Comparison]:
    """A comparison for each benchmark. `metrics` are written NAME or TASK.NAME; by default all."""
    benchmarks = benchmark_names(runs)
    names = method_names(runs, benchmarks)
    by_benchmark: dict[str, list[tuple[str, Run]]] = {benchmark: [] for benchmark in benchmarks}
    # Each benchmark has the methods in one order, so that all are paired with the same one.
    for index in sorted(range(len(runs)), key=lambda index: names.index(names[index])):
        by_benchmark[benchmarks[index]].append((names[index], runs[index]))
    measured = {
        benchmark: _Benchmark(benchmark, named) for benchmark, named in by_benchmark.items()
    }

    known = {name for benchmark in measured.values() for name in benchmark.metric_by_name}
    for name in metrics:
        if name not in known:
            offered = {m for benchmark in measured.values() for m in overall(benchmark.metrics)}
            raise UsageError(unknown("metric", name, offered))
    return [benchmark.comparison(metrics) for benchmark in measured.values()]


class _Benchmark:
    """The named runs of one benchmark, scored on the samples that all of them have."""

    def __init__(self, name: str, named_runs: Sequence[tuple[str, Run]]) -> None:
        self._name, self._method_names = name, [name for name, _ in named_runs]
        self._runs = runs = [run for _, run in named_runs]
        self._task = task_of(runs[0])
        self._matches = match_samples(dict(enumerate(runs)))
        self._common = _answered_by_all(self._matches, runs)
        if not self._common:
            raise FlowbenchError(
                f"The runs on {name} have no scored sample in common. Samples are paired by their "
                "media and question, not by id alone."
            )
        self._answers = [
            ScoredAnswers(self._task or Task(), _clustered_as_first(self._common, index))
            for index in range(len(runs))
        ]
        self._values = [self._metrics_of(*pair) for pair in zip(runs, self._answers, strict=True)]
        self.metrics = list(dict.fromkeys(name for values in self._values for name in values))
        prefixes = "", f"{runs[0].manifest.task}."
        self.metric_by_name = {prefix + name: name for prefix in prefixes for name in self.metrics}
        if not self.metrics:
            raise FlowbenchError(f"The runs on {name} have no scored sample to compare.")

    def comparison(self, wanted: Sequence[str]) -> Comparison:
        """In the wanted metrics. If the task has none of them, in its headline metric."""
        if wanted:
            chosen = [self.metric_by_name[name] for name in wanted if name in self.metric_by_name]
        else:
            chosen = official_beside_ours(overall(self.metrics))
        headings = {m: heading(m, is_share=self._is_share(m)) for m in chosen or self.metrics[:1]}
        return Comparison(
            benchmark=self._name,
            n_samples=len(self._common),
            n_pictures=len({match[0].group for match in self._common}),
            headings=headings,
            methods=[self._method(index, list(headings)) for index in range(len(self._runs))],
            notes=self._notes(),
        )

    def _metrics_of(self, run: Run, answers: ScoredAnswers) -> dict[str, Estimate]:
        if self._task:
            return answers.metrics
        # Without the task, the saved metrics hold only if every sample of the run is paired.
        is_whole = len(answers.records) == len(run.answered)
        saved = run.summary.metrics if is_whole else {}
        return ({MEAN_SCORE: answers.mean_score} if answers.mean_score else {}) | saved

    def _method(self, index: int, metrics: Sequence[str]) -> Method:
        answers, first = self._answers[index], self._answers[0]
        values = {name: self._values[index].get(name, UNDEFINED) for name in metrics}
        differences = self._differences(index, metrics) if index else {}
        fixed, broken = answers.changes(first) if index else (None, None)
        return Method(
            name=self._method_names[index],
            run=self._runs[index],
            values={name: self._shown(name, value) for name, value in values.items()},
            differences={
                name: Difference(self._shown(name, difference.estimate), difference.p)
                for name, difference in differences.items()
            },
            fixed=fixed,
            broken=broken,
            n_unreadable=answers.n_unreadable,
            n_cut_off=answers.n_cut_off,
        )

    def _differences(self, index: int, metrics: Sequence[str]) -> dict[str, Difference]:
        answers, first = self._answers[index], self._answers[0]
        if self._task:
            return answers.differences(first, metrics)
        differences = {}
        for name in metrics:
            value, reference = (self._values[i].get(name, UNDEFINED).value for i in (index, 0))
            in_score = answers.score_difference(first) if name == MEAN_SCORE else None
            differences[name] = in_score or Difference(Estimate(value - reference))
        return differences

    def _is_share(self, metric: str) -> bool:
        return (self._task or self._runs[0].summary).is_share(metric)

    def _shown(self, metric: str, value: Estimate) -> Estimate:
        return in_shown_units(value, is_share=self._is_share(metric))

    def _notes(self) -> list[str]:
        runs, notes = self._runs, []
        if any(len(run.samples) != len(self._common) for run in runs):
            sizes = ", ".join(str(len(run.samples)) for run in runs)
            notes.append(f"The runs differ in samples ({sizes}): only those that all scored count.")
        ids = Counter(sample_id for m in self._matches for sample_id in {r.id for r in m.values()})
        unpaired = {r.id for m in self._matches if len(m) < len(runs) for r in m.values()}
        if clashes := sum(ids[sample_id] > 1 for sample_id in unpaired):
            notes.append(f"{clashes} ids stand for other media or questions in another run.")
        for field, what in (("prompt", "prompts"), ("references", "references")):
            versions = ({repr(getattr(r, field)) for r in match.values()} for match in self._common)
            if n_differing := sum(len(distinct) > 1 for distinct in versions):
                notes.append(f"The {what} differ on {n_differing} samples.")
        settings = [
            f"{setting} ({', '.join(value_texts(setting, list(by_run.values())))})"
            for setting, by_run in differing_settings(runs).items()
        ]
        if settings:
            notes.append(f"The runs differ in {'; '.join(settings)}.")
        notes += [
            f"{name} has only {len(run.samples)} of its {run.manifest.n_planned} samples."
            for name, run in zip(self._method_names, runs, strict=True)
            if not run.summary.complete
        ]
        if self._task is None:
            notes.append(
                f"The task {runs[0].manifest.task} is not at hand, or needs its data, so only "
                f"`{MEAN_SCORE}`, the samples' mean score, is tested."
            )
        return notes


def _answered_by_all(matches: Sequence[Match], runs: Sequence[Run]) -> list[Match]:
    """Those that all runs scored. A task that scores only whole runs has no scores to go by."""
    answered = [{record.id for record in run.answered} for run in runs]
    in_all = (match for match in matches if len(match) == len(runs))
    common = [m for m in in_all if all(record.id in answered[run] for run, record in m.items())]
    scored = [match for match in common if all(r.score is not None for r in match.values())]
    return scored or common


def _clustered_as_first(matches: Sequence[Match], run: int) -> list[Record]:
    """One run's records. A picture's cluster depends on its path, so all take the first run's."""
    return [match[run].model_copy(update={"group": match[0].group}) for match in matches]
