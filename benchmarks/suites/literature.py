"""Breiman's published test errors, in per cent, beside ours."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import jax
import numpy as np

import jaxens as je
from benchmarks import markdown, tables
from benchmarks.contestants import OURS
from benchmarks.results import Results
from benchmarks.runner import Trial
from benchmarks.stopwatch import Effort, Figures

N_SPLITS = 100
TOLERANCE = 2
CANCER = "breast_cancer_wisconsin"
LEARNERS = {
    "forest": je.random_forest(100, max_features=1, vote="hard"),
    "tree": je.tree(),
    "bagging": je.bagging(je.tree(), 50, vote="hard"),
}
PUBLISHED = {
    "forest": {"glass": 21.2, CANCER: 2.7, "sonar": 18.0, "ionosphere": 7.5, "vehicle": 26.4},
    "tree": {"ionosphere": 11.2, "glass": 30.4, CANCER: 5.9},
    "bagging": {"ionosphere": 7.9, "glass": 23.6, CANCER: 3.7},
}


def trials(options: Namespace) -> Iterator[Trial]:
    for label, errors in PUBLISHED.items():
        for name in errors:
            yield Trial(label, tables.stored(options, name), OURS, partial(held_out_error, label))


def held_out_error(label: str, table: tables.Table, effort: Effort) -> Figures:
    X, y = np.concatenate([table.X, table.X_test]), np.concatenate([table.y, table.y_test])
    rng, errors = np.random.default_rng(0), []
    for seed in range(N_SPLITS):
        # Splits are masks, so every fit has the same shape and one compiled program serves.
        held_out = rng.permutation(len(y)) < round(len(y) / 10)
        options = {"weights": 1.0 - held_out, "n_classes": int(y.max()) + 1, "progress": False}
        model = je.fit(LEARNERS[label], jax.random.key(seed), X, y, **options)
        errors.append(100 * np.mean((np.asarray(je.predict(model, X)) != y)[held_out]))
    return {"error": np.mean(errors), "standard_error": np.std(errors, ddof=1) / N_SPLITS**0.5}


def report(results: Results) -> Iterator[str]:
    yield (
        f"Test error in per cent: the mean of {N_SPLITS} random 90/10 splits, with its standard "
        "error. `forest` is 100 trees that draw one column at each node (Breiman 2001, table 2); "
        "`tree` and `bagging` are one tree and 50 bagged (Breiman 1996). The published figures are "
        "quoted second-hand. The trees of 1996 were pruned and ours are not. Ours also learn which "
        "way a missing value goes, and draw again when the drawn column cannot split a node."
    )
    rows = (
        [label, table, str(published), *markdown.cells(contest, *_columns(published))]
        for label, errors in PUBLISHED.items()
        for table, published in errors.items()
        if (contest := results[label][table])
    )
    header = ["Model", "Table", "Published", OURS, "Difference", f"Within {TOLERANCE} points"]
    yield markdown.table("Published errors", header, rows)


def _columns(published: float) -> list[markdown.Show]:
    return [
        lambda figures: f"{figures['error']:.1f} ± {figures['standard_error']:.1f}",
        lambda figures: f"{figures['error'] - published:+.1f}",
        lambda figures: markdown.verdict(abs(figures["error"] - published) <= TOLERANCE),
    ]
