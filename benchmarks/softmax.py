"""Softmax fits, judged by one float64 objective. These run in the worker."""

from typing import Any

import numpy as np
from scipy.special import logsumexp
from threadpoolctl import threadpool_limits

from benchmarks.contestants import N_CORES, SKLEARN, Contestant, Job, enter, matching_l2
from benchmarks.stopwatch import Effort, Figures
from benchmarks.tables import Table
from benchmarks.trials import timed_fits

MOST_FOR_CHOLESKY = 1000  # coefficients; past this, one Hessian costs more than other solvers' fits


def objective(contestant: Contestant, model: Any) -> float:
    table = contestant.table
    coef, intercept = (array.astype(float) for array in contestant.coefficients(model))
    logits = table.X @ coef + intercept
    entropies = logsumexp(logits, axis=1) - logits[np.arange(len(logits)), table.y]
    return float(entropies.sum() + matching_l2(table) / 2 * np.square(coef).sum())


def fit(name: str, job: Job, table: Table, effort: Effort, **solver_options: Any) -> Figures:
    """Time a fit and give its objective. The options are those of scikit-learn's estimator."""
    contestant: Any = enter(name, job, table)
    contestant.solver_options = solver_options
    figures, model = timed_fits(contestant, effort)
    return figures | {"objective": objective(contestant, model), "setting": ""}


def newton_solver(table: Table) -> str:
    small = table.X.shape[1] * table.n_classes <= MOST_FOR_CHOLESKY
    return "newton-cholesky" if small else "newton-cg"


def fit_at_best(name: str, job: Job, table: Table, effort: Effort) -> Figures:
    """Let scikit-learn run to its own tolerance, with its fastest solver and thread count."""
    if name != SKLEARN:
        return fit(name, job, table, effort)
    enter(name, job, table)  # The limits apply only to libraries that are already loaded.
    effort, tried = effort._replace(budget=effort.budget / 2), []
    for solver in dict.fromkeys(["lbfgs", "newton-cg", newton_solver(table)]):
        for threads in {1, N_CORES}:
            with threadpool_limits(threads, "blas"):
                figures = fit(name, job, table, effort, solver=solver, max_iter=10_000)
            tried.append(figures | {"setting": f"({solver}, BLAS threads: {threads})"})
    return min(tried, key=lambda figures: figures["seconds"])
