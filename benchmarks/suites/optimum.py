"""How near default softmax fits come to the optimum, on raw and on standardised columns."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.special import entr

from benchmarks import markdown, softmax, tables
from benchmarks.contestants import OURS, SKLEARN, Job, matching_l2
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
    if softmax.newton_solver(table) != "newton-cholesky":
        return lower_bound(wide)
    options = {"solver": "newton-cholesky", "tol": 1e-8, "max_iter": 1000}
    return default_fit(SKLEARN, job._replace(raw=True), wide, effort, **options)


def lower_bound(table: tables.Table) -> Figures:
    """Bound the optimum by duality, from the residuals of a float64 fit. Any fit gives a bound."""
    import jax

    import jaxens as je

    l2, labels = matching_l2(table), np.eye(table.n_classes)[table.y]
    with jax.enable_x64():
        learner = je.softmax(l2=l2, tol=1e-6, max_steps=10_000)
        model = je.fit(learner, jax.random.key(0), table.X, table.y)
        p = np.array(je.predict_proba(model, table.X))
    for _ in range(100):  # Free intercepts demand that each class gets its own number of rows.
        p *= labels.sum(axis=0) / p.sum(axis=0)
        p /= p.sum(axis=1, keepdims=True)
    return {"objective": entr(p).sum() - np.square(table.X.T @ (p - labels)).sum() / (2 * l2)}


def report(results: Results) -> Iterator[str]:
    yield (
        "The optimum is that of scikit-learn's Newton solver in float64, at a tolerance of 1e-8. "
        "On a table too wide for it, a lower bound from the dual problem stands in."
    )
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
