"""First calls in a new process, and the size below which scikit-learn is done sooner."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks import markdown, tables
from benchmarks.contestants import JOBS, OURS, SKLEARN, Job, enter
from benchmarks.results import Contest, Results
from benchmarks.runner import Trial
from benchmarks.stopwatch import ONCE, Effort, Figures, measure

LEARNERS = JOBS | {"1000_trees": Job("forest", 1000), "extra_trees": Job("extra_trees")}
RACE = "race_full_depth"
RACE_ROWS = (2_000, 8_000, 32_000)


def trials(options: Namespace) -> Iterator[Trial]:
    for label, job in LEARNERS.items():
        run = partial(first_calls, OURS, job)
        yield Trial(label, tables.generated(options, 2_000), OURS, run, fresh=True)
    for n_rows in RACE_ROWS:
        for name in (OURS, SKLEARN):
            run = partial(first_fit, name, JOBS["full_depth"])
            yield Trial(RACE, tables.generated(options, n_rows), name, run, fresh=name == OURS)


def first_fit(name: str, job: Job, table: tables.Table, effort: Effort) -> Figures:
    return measure(ONCE, enter(name, job, table).fit, 0) | {"rows": len(table.X)}


def first_calls(name: str, job: Job, table: tables.Table, effort: Effort) -> Figures:
    contestant = enter(name, job, table)
    figures = measure(effort._replace(repeats=1), contestant.fit, 0)
    fewer = table._replace(X=table.X[:-3], y=table.y[:-3])
    return figures | {
        "fewer rows": first_fit(name, job, fewer, effort),
        "prediction": measure(ONCE, contestant.predict_proba, contestant.fit(0), table.X),
    }


def report(results: Results) -> Iterator[str]:
    columns = {
        "First fit": markdown.first,
        "Second fit": markdown.warm,
        "Compiles in under 2 s": lambda f: markdown.verdict(f["first"] - f["seconds"] < 2),
        "Then three rows fewer": lambda f: markdown.first(f["fewer rows"]),
        "First prediction": lambda f: markdown.first(f["prediction"]),
    }
    rows = (
        [label, table, *markdown.cells(contest, *columns.values())]
        for label in LEARNERS
        for table, contest in results[label].items()
    )
    yield markdown.table("First calls, without the disk cache", ["Job", "Table", *columns], rows)
    rows = (
        [table, *(markdown.cell(contest, name, markdown.first) for name in (OURS, SKLEARN))]
        for table, contest in results[RACE].items()
    )
    yield markdown.table("First fit of 100 full-depth trees", ["Table", OURS, SKLEARN], rows)
    yield from _break_even(list(results[RACE].values()))


def _break_even(contests: list[Contest]) -> Iterator[str]:
    """Interpolate, on logarithmic scales, where the two first fits take equally long."""
    points = [(r, c[OURS]["rows"]) for c in contests if (r := markdown.speedup(c))]
    if not points:
        return
    log_ratios, log_rows = np.log(sorted(points)).T
    if log_ratios[0] < 0 < log_ratios[-1]:
        rows = np.exp(np.interp(0, log_ratios, log_rows))
        yield f"scikit-learn finishes a first fit sooner below about {round(rows, -2):,.0f} rows."
    else:
        yield f"{OURS if log_ratios[0] >= 0 else SKLEARN} finishes sooner at all of these sizes."
