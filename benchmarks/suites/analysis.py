"""The speed of `analysis`, and how well it predicts a forest's test error from out-of-bag votes."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import analysis
from benchmarks import analysis_speed, markdown, tables
from benchmarks.contestants import OURS, SKLEARN
from benchmarks.results import Results
from benchmarks.runner import Trial
from benchmarks.stopwatch import Effort, Figures, measure

TIMED = (analysis_speed.calculators, analysis_speed.diagnoses)
PREDICTION = "predicted_error"
N_TREES, N_FOLDS = 100, 5
TOLERANCE = 1.5

Votes = tuple[np.ndarray, np.ndarray]  # on all rows, and the bags of the training rows


def trials(options: Namespace) -> Iterator[Trial]:
    for cases in TIMED:
        yield Trial(cases.__name__, tables.NO_TABLE, OURS, partial(time_cases, cases))
    for name in options.tables or ("adult", "spambase"):
        for contestant, forest in ((OURS, our_forest), (SKLEARN, their_forest)):
            source = tables.stored(options, name)
            yield Trial(PREDICTION, source, contestant, partial(predict_error, forest))


def time_cases(cases: Callable, table: None, effort: Effort) -> Figures:
    effort = effort._replace(warm_ups=0)  # Nothing here compiles.
    return {
        "cases": {name: measure(effort, call) for name, call in cases(np.random.default_rng(0))}
    }


def our_forest(seed: int, X: np.ndarray, y: np.ndarray, train: np.ndarray) -> Votes:
    import jax

    import jaxens as je

    model = je.fit(je.random_forest(N_TREES), jax.random.key(seed), X[train], y[train])
    return np.asarray(je.member_predictions(model, X)), np.asarray(je.inbag_counts(model))


def their_forest(seed: int, X: np.ndarray, y: np.ndarray, train: np.ndarray) -> Votes:
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(N_TREES, random_state=seed).fit(X[train], y[train])
    return analysis.votes_from_sklearn(forest, X), analysis.inbag_from_sklearn(forest, train.sum())


def predict_error(forest: Callable[..., Votes], table: tables.Table, effort: Effort) -> Figures:
    X, y = np.concatenate([table.X, table.X_test]), np.concatenate([table.y, table.y_test])
    predicted, tested = [], []
    for fold in range(N_FOLDS):
        train = np.arange(len(y)) % N_FOLDS != fold
        votes, inbag = forest(fold, X, y, train)
        report = analysis.diagnose(votes[:, train], y[train], inbag=inbag)
        predicted.append(100 * report.predicted_error)
        # Counted here, so that `diagnose` is not its own judge. A tie goes to the lowest class.
        counts = [(votes[:, ~train] == label).sum(axis=0) for label in range(y.max() + 1)]
        tested.append(100 * np.mean(np.argmax(counts, axis=0) != y[~train]))
    gap = np.abs(np.subtract(predicted, tested)).max()
    return {"predicted": np.mean(predicted), "tested": np.mean(tested), "largest_gap": gap}


def report(results: Results) -> Iterator[str]:
    times = (
        [name, markdown.warm(figures)]
        for cases in TIMED
        for contest in results[cases.__name__].values()
        for name, figures in contest[OURS].get("cases", {}).items()
    )
    yield markdown.table("The analysis package", ["Case", "Time"], times)
    errors = (
        [
            table,
            contestant,
            *(f"{figures[name]:.2f}" for name in ("predicted", "tested", "largest_gap")),
            markdown.verdict(figures["largest_gap"] <= TOLERANCE),
        ]
        for table, contest in results[PREDICTION].items()
        for contestant, figures in markdown.present(contest).items()
    )
    title = f"Error of {N_TREES} trees' hard vote in per cent, over {N_FOLDS} folds"
    header = ["Table", "Forest", "Predicted out of bag", "Test", "Largest gap in a fold"]
    yield markdown.table(title, [*header, f"Within {TOLERANCE} points"], errors)
