"""The cases of `analysis_speed`, as a suite."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from benchmarks import analysis_speed, markdown, tables
from benchmarks.contestants import OURS
from benchmarks.results import Results
from benchmarks.runner import Trial
from benchmarks.stopwatch import Effort, Figures, measure


def trials(options: Namespace) -> Iterator[Trial]:
    for cases in (analysis_speed.calculators, analysis_speed.diagnoses):
        yield Trial(cases.__name__, tables.NO_TABLE, OURS, partial(time_cases, cases))


def time_cases(cases: Callable, table: None, effort: Effort) -> Figures:
    effort = effort._replace(warm_ups=0)  # Nothing here compiles.
    return {
        "cases": {name: measure(effort, call) for name, call in cases(np.random.default_rng(0))}
    }


def report(results: Results) -> Iterator[str]:
    rows = (
        [name, markdown.warm(figures)]
        for by_table in results.values()
        for name, figures in by_table[tables.NO_TABLE.name][OURS].get("cases", {}).items()
    )
    yield markdown.table("The analysis package", ["Case", "Time"], rows)
