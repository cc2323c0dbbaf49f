"""What several suites ask of a contestant. These run in the worker."""

import statistics
from typing import Any

from benchmarks.contestants import Contestant, Job, enter
from benchmarks.stopwatch import ONCE, Effort, Figures, Stopwatch, peak_megabytes
from benchmarks.tables import Table


def timed_fits(contestant: Contestant, effort: Effort, n_seeds: int = 1) -> tuple[Figures, Any]:
    """Time fits from successive seeds; return the figures and the last model.

    The score is the mean over the first `n_seeds`. The peak of memory is that after the first fit.
    """
    watch, table, scores = Stopwatch(effort), contestant.table, []
    while watch.wants_more() or len(scores) < n_seeds:
        model = watch.time(contestant.fit, len(watch.wall))
        if not scores:
            peak = peak_megabytes()
        if len(scores) < n_seeds:
            scores.append(table.score(contestant.predict(model, table.X_test)))
    return watch.figures() | {"score": statistics.mean(scores), "peak_mb": peak}, model


def fit(name: str, job: Job, table: Table, effort: Effort, n_seeds: int = 1) -> Figures:
    return timed_fits(enter(name, job, table), effort, n_seeds)[0]


def fit_once(name: str, job: Job, table: Table, effort: Effort) -> Figures:
    """Fit once, however long it takes."""
    return fit(name, job, table, ONCE)
