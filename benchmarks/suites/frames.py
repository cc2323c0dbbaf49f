"""The estimators on frames straight from `read_csv`, beside scikit-learn on one-hot columns."""

import pickle
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.metrics import accuracy_score, root_mean_squared_error
from sklearn.model_selection import RepeatedKFold

from benchmarks import markdown
from benchmarks.contestants import OURS, SKLEARN
from benchmarks.results import Contest, Results
from benchmarks.runner import Trial
from benchmarks.stopwatch import Effort, Figures, Stopwatch
from benchmarks.tables import Source

N_FOLDS = 5
FEWEST_PREDICTIONS = 3000  # Smaller tables are shuffled again, so that one row decides nothing.
TABLES = {
    "accuracy": ("adult", "mushroom", "splice", "penguins"),
    "rmse": ("california_housing", "abalone"),
    "file_mb": ("letter",),
}


def trials(options: Namespace) -> Iterator[Trial]:
    for job, tables in TABLES.items():
        for table in tables:
            # Other suites keep this table, as arrays, under its bare name.
            source = Source(f"{table}_frame", partial(_read, options.folder, table))
            for name in (OURS, SKLEARN):
                run = file_size if job == "file_mb" else partial(cross_validate, job)
                yield Trial(job, source, name, partial(run, name))


def _read(folder: Path | None, table: str) -> Any:
    if folder is None:
        raise FileNotFoundError(f"{table} needs --folder")
    return pd.read_csv(folder / f"{table}.csv.gz")


def _enter(name: str, frame: pd.DataFrame) -> tuple[Any, pd.DataFrame, pd.Series]:
    """Return the module that holds a contestant's estimators, and its X and y."""
    X, y = frame.drop(columns="target"), frame["target"]
    if name == SKLEARN:
        return ensemble, pd.get_dummies(X), y
    import jaxens.sklearn

    return jaxens.sklearn, X, y


def cross_validate(job: str, name: str, frame: pd.DataFrame, effort: Effort) -> Figures:
    module, X, y = _enter(name, frame)
    forest = module.RandomForestRegressor if job == "rmse" else module.RandomForestClassifier
    metric = root_mean_squared_error if job == "rmse" else accuracy_score
    n_repeats = -(-FEWEST_PREDICTIONS // len(y))
    folds = RepeatedKFold(n_splits=N_FOLDS, n_repeats=n_repeats, random_state=0)
    watch, scores = Stopwatch(effort), []
    for seed, (train, test) in enumerate(folds.split(X)):
        fitted = watch.time(forest(n_jobs=-1, random_state=seed).fit, X.iloc[train], y.iloc[train])
        scores.append(metric(y.iloc[test], fitted.predict(X.iloc[test])))
    return watch.figures() | {job: np.mean(scores) * (1 if job == "rmse" else 100)}


def file_size(name: str, frame: pd.DataFrame, effort: Effort) -> Figures:
    module, X, y = _enter(name, frame)
    forest = module.RandomForestClassifier(n_jobs=-1, random_state=0).fit(X, y)
    if name == SKLEARN:
        return {"file_mb": len(pickle.dumps(forest)) / 1e6}
    import jaxens

    with tempfile.TemporaryDirectory() as folder:
        jaxens.save(forest, Path(folder, "forest"))
        return {"file_mb": Path(folder, "forest").stat().st_size / 1e6}


def report(results: Results) -> Iterator[str]:
    yield (
        "Default random forests of 100 trees. jaxens gets the frame from `pandas.read_csv`, and "
        f"scikit-learn gets `pandas.get_dummies` of it. Scores are means over {N_FOLDS} shuffled "
        f"folds, repeated up to {FEWEST_PREDICTIONS:,} predictions; in brackets, a warm fit's time."
    )
    titles = {
        "accuracy": "Accuracy in per cent (goal: at most 0.5 points lower)",
        "rmse": "Root mean squared error (goal: at most 2% higher)",
        "file_mb": "MB on disk, fitted on all rows (goal: at most a fifth of the pickle)",
    }
    for job, title in titles.items():
        rows = ([table, *_row(job, contest)] for table, contest in results[job].items())
        yield markdown.table(title, ["Table", OURS, SKLEARN, "Difference", "Goal"], rows)


def _row(job: str, contest: Contest) -> list[str]:
    def show(figures: Figures) -> str:
        time = f" ({markdown.duration(figures['seconds'])})" if "seconds" in figures else ""
        return f"{figures[job]:.5g}{time}"

    cells = [markdown.cell(contest, name, show) for name in (OURS, SKLEARN)]
    if len(markdown.present(contest)) < 2:
        return [*cells, "-", "-"]
    ours, theirs = contest[OURS][job], contest[SKLEARN][job]
    if job == "accuracy":
        return [*cells, f"{ours - theirs:+.2f}", markdown.verdict(ours >= theirs - 0.5)]
    most = 1.02 if job == "rmse" else 0.2
    return [*cells, f"{ours / theirs - 1:+.1%}", markdown.verdict(ours <= most * theirs)]
