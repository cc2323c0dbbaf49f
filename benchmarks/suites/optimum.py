"""How near default softmax fits come to the optimum, on raw and on standardised columns."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

from benchmarks import markdown, softmax, tables
from benchmarks.contestants import OURS, SKLEARN, Job
from benchmarks.results import Contest, Results
from benchmarks.runner import Trial
from benchmarks.stopwatch import Effort, Figures

COLUMNS = ("raw", "standardised")


def trials(options: Namespace) -> Iterator[Trial]:
    for source in tables.standard(options):
        for columns in COLUMNS:
            job = Job("softmax", raw=columns == "raw")
            for name in (OURS, SKLEARN):
                yield Trial(columns, source, name, partial(default_fit, name, job))
            yield Trial(f"{columns}_optimum", source, SKLEARN, partial(optimum, job))


def default_fit(name: str, job: Job, table: tables.Table, effort: Effort, **options) -> Figures:
    return softmax.fit(name, job, table, effort._replace(repeats=0, warm_ups=0), **options)


def optimum(job: Job, table: tables.Table, effort: Effort) -> Figures:
    table = table if job.raw else table.standardised()
    # The intercept is free, so centring keeps the optimum, and it helps the solver.
    mean = table.X.mean(axis=0, dtype=float)
    wide = table._replace(X=table.X - mean, X_test=table.X_test - mean)
    options = {"solver": softmax.newton_solver(table), "tol": 1e-8, "max_iter": 1000}
    return default_fit(SKLEARN, job._replace(raw=True), wide, effort, **options)


def report(results: Results) -> Iterator[str]:
    yield "The optimum is that of scikit-learn's Newton solvers in float64, at a tolerance of 1e-8."
    for columns in COLUMNS:
        optima = results[f"{columns}_optimum"]
        rows = ([table, *_gaps(c, optima[table])] for table, c in results[columns].items())
        header = ["Table", "Optimum", f"{OURS}, above it", f"{SKLEARN}'s default, above it"]
        yield markdown.table(f"{columns.capitalize()} columns", header, rows)


def _gaps(contest: Contest, reference: Contest) -> list[str]:
    best = reference.get(SKLEARN, {}).get("objective")

    def value(figures: Figures) -> str:
        return f"{figures['objective']:.7g}"

    def gap(figures: Figures) -> str:
        return f"{figures['objective'] / best - 1:+.4%}" if best else f"at {value(figures)}"

    gaps = [markdown.cell(contest, name, gap) for name in (OURS, SKLEARN)]
    return [markdown.cell(reference, SKLEARN, value), *gaps]
