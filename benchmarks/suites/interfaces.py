"""What `jit`, `vmap`, the estimators and out-of-bag error cost beside plain calls."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxens as je
from benchmarks import markdown, tables
from benchmarks.contestants import JOBS, OURS, Job
from benchmarks.contestants.ours import Entry
from benchmarks.results import Results
from benchmarks.runner import Trial
from benchmarks.stopwatch import Effort, Figures, measure

Pair = tuple[Callable[[], Any], Callable[[], Any]]  # the interface, and its baseline


def fit_function(entry: Entry) -> Callable[..., Any]:
    """Return `fit(key, X, y, weights=None)`, which may be traced."""
    return partial(je.fit, entry.learner(), n_classes=entry.table.n_classes, progress=False)


def under_jit(entry: Entry) -> Pair:
    fit, arguments = fit_function(entry), (jax.random.key(0), entry.table.X, entry.table.y)
    return partial(jax.jit(fit), *arguments), partial(fit, *arguments)


def five_folds(entry: Entry) -> Pair:
    fit, key, X, y = fit_function(entry), jax.random.key(0), entry.table.X, entry.table.y
    masks = (np.arange(len(y)) % 5 != np.arange(5)[:, None]).astype(np.float32)

    def fold(key: Any, X: Any, y: Any, mask: Any) -> Any:
        return fit(key, X, y, weights=mask)

    folds = jax.jit(jax.vmap(fold, in_axes=(None, None, None, 0)))
    return partial(folds, key, X, y, masks), lambda: [fold(key, X, y, mask) for mask in masks]


def estimator(entry: Entry) -> Pair:
    from jaxens import sklearn

    job, table = entry.job, entry.table
    build = {
        "forest": partial(sklearn.RandomForestClassifier, job.n_members, max_depth=job.max_depth),
        "adaboost": partial(sklearn.AdaBoostClassifier, n_estimators=job.n_members),
        "softmax": sklearn.LogisticRegression,
    }[job.kind]
    return lambda: build(random_state=0).fit(table.X, table.y).model_, partial(entry.fit, 0)


def out_of_bag(entry: Entry) -> Pair:
    model, X, y = entry.fit(0), entry.table.X, entry.table.y
    return partial(je.oob_error, model, X, y), partial(je.predict_proba, model, X)


class Interface(NamedTuple):
    pair: Callable[[Entry], Pair]
    title: str
    clock: str  # which figure the limit is on
    limit: float
    jobs: dict[str, Job]


FORESTS = {label: JOBS[label] for label in ("stumps", "depth_8", "full_depth")}
ALL = FORESTS | {label: JOBS[label] for label in ("adaboost", "softmax")}
FIFTHS = {label: job._replace(n_members=job.n_members // 5) for label, job in ALL.items()}
FOLDS_TITLE = "Five folds under `vmap` against five plain fits, with a fifth of the members"
INTERFACES = {
    "jit": Interface(under_jit, "A fit under `jit` against the plain call", "cpu", 1.2, ALL),
    "vmap": Interface(five_folds, FOLDS_TITLE, "cpu", 1, FIFTHS),
    "estimator": Interface(estimator, "An estimator against the plain call", "seconds", 1.1, ALL),
    "oob": Interface(out_of_bag, "`oob_error` against `predict_proba`", "seconds", 1, FORESTS),
}


def trials(options: Namespace) -> Iterator[Trial]:
    source = tables.generated(options, 50_000)
    for name, interface in INTERFACES.items():
        for label, job in interface.jobs.items():
            yield Trial(f"{name}_{label}", source, OURS, partial(compare, interface.pair, job))


def compare(
    pair: Callable[[Entry], Pair], job: Job, table: tables.Table, effort: Effort
) -> Figures:
    ours, baseline = (
        measure(effort, lambda call: jax.block_until_ready(call()), call)
        for call in pair(Entry(job, table))
    )
    return ours | {"baseline": baseline}


def report(results: Results) -> Iterator[str]:
    for name, interface in INTERFACES.items():
        rows = [
            [label, table, *markdown.cells(contest, *_columns(interface))]
            for label in interface.jobs
            for table, contest in results[f"{name}_{label}"].items()
        ]
        limit = f"{'CPU' if interface.clock == 'cpu' else 'Wall'} at most {interface.limit}x"
        header = ["Job", "Table", "Time", "Baseline", "Wall ratio", "CPU ratio", limit]
        yield markdown.table(interface.title, header, rows)


def _columns(interface: Interface) -> list[markdown.Show]:
    def ratio(figures: Figures, clock: str) -> float:
        return figures[clock] / figures["baseline"][clock]

    return [
        markdown.warm,
        lambda figures: markdown.warm(figures["baseline"]),
        lambda figures: markdown.times(ratio(figures, "seconds")),
        lambda figures: markdown.times(ratio(figures, "cpu")),
        lambda figures: markdown.verdict(ratio(figures, interface.clock) <= interface.limit),
    ]
