"""Each further feature beside the peers that have it, on a small table and on a large one."""

import tempfile
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import markdown, tables
from benchmarks.contestants import MODULES, OURS, SKLEARN, Job, enter
from benchmarks.results import Results
from benchmarks.runner import Trial
from benchmarks.stopwatch import Effort, Figures, measure
from benchmarks.trials import fit

MEMBERS = {500: 100, 500_000: 4}  # by number of rows


def importances(name: str, job: Job, table: tables.Table, effort: Effort) -> Figures:
    """Time the fit too, since libraries differ in which of the two steps does the work."""
    contestant = enter(name, job, table)
    return measure(effort, lambda: contestant.importances(contestant.fit(0)))


def after_fit(name: str, job: Job, table: tables.Table, effort: Effort) -> Figures:
    """Time what can be done with a fitted forest. One trial holds both, to share the fit."""
    contestant = enter(name, job, table)
    model = contestant.fit(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        storage = measure(effort, contestant.save_and_load, model, path)
        storage["file_mb"] = path.stat().st_size / 1e6
    permutation = measure(effort, contestant.permutation_importances, model)
    return {"save and load": storage, "permutation importances": permutation}


def from_sklearn(name: str, job: Job, table: tables.Table, effort: Effort) -> Figures:
    """Time prediction of the training rows by one and the same scikit-learn forest."""
    model = enter(SKLEARN, job, table).fit(0)
    if name == OURS:
        import jaxens

        model = jaxens.from_sklearn(model)
    contestant = enter(name, job, table)
    score = table.score(contestant.predict(model, table.X_test))
    return measure(effort, contestant.predict_proba, model, table.X) | {"score": score}


# For each job: what to run, the kind of model, and the flavour of table.
FEATURES = {
    "regression": (fit, "forest", "regression"),
    "categorical": (fit, "forest", "categorical"),
    "missing": (fit, "forest", "missing"),
    "extra_trees": (fit, "extra_trees", ""),
    "bagged_softmax": (fit, "bagged_softmax", ""),
    "importances": (importances, "forest", ""),
    "after_fit": (after_fit, "forest", ""),
    "from_sklearn": (from_sklearn, "forest", ""),
}
TITLES = {"importances": "fit and impurity importances", "from_sklearn": "from_sklearn, prediction"}


def trials(options: Namespace) -> Iterator[Trial]:
    for n_rows, n_members in MEMBERS.items():
        for label, (run, kind, flavour) in FEATURES.items():
            source, job = tables.generated(options, n_rows, flavour), Job(kind, n_members)
            for name in (OURS, SKLEARN) if run is from_sklearn else MODULES:
                fresh = name == OURS and run is fit  # The others share one forest's compilation.
                yield Trial(label, source, name, partial(run, name, job), fresh)
    if options.folder:  # Many classes make the largest files.
        for name in (OURS, SKLEARN):
            run = partial(after_fit, name, Job("forest"))
            yield Trial("after_fit", tables.stored(options, "letter"), name, run)


def report(results: Results) -> Iterator[str]:
    sizes = " and ".join(f"{count} on {n_rows:,} rows" for n_rows, count in MEMBERS.items())
    yield f"Members: {sizes}. In brackets: test accuracy in per cent, RMSE, or the size on disk."
    contests = {}
    for job, by_table in results.items():
        steps = ("save and load", "permutation importances") if job == "after_fit" else [job]
        for step in steps:
            for table, contest in by_table.items():
                picked = {name: figures.get(step, figures) for name, figures in contest.items()}
                contests[f"{TITLES.get(step, step)}, {table}"] = picked
    yield markdown.comparison("Features", "Job and table", contests)
