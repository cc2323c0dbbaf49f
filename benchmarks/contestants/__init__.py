"""One interface to every library. Each has its own file, so that a worker imports only one."""

import importlib
import math
import os
import pickle
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.tables import Table

OURS, SKLEARN, ONEDAL, XGBOOST, YDF = "jaxens", "scikit-learn", "oneDAL", "XGBoost", "YDF"
MODULES = {OURS: "ours", SKLEARN: "scikit_learn", ONEDAL: "onedal", XGBOOST: "xgb", YDF: "ydf"}
N_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


class Job(NamedTuple):
    """Settings that each library translates into its own."""

    kind: str  # forest, stump_forest, extra_trees, adaboost, softmax or bagged_softmax
    n_members: int = 100
    max_depth: int | None = None
    raw: bool = False  # whether softmax gets the columns as they are, and not standardised


JOBS = {
    "stumps": Job("forest", 256, 1),
    "stump_forest": Job("stump_forest", 256, 1),
    "depth_8": Job("forest", 100, 8),
    "full_depth": Job("forest"),
    "adaboost": Job("adaboost", 100, 1),
    "softmax": Job("softmax"),
}


class Unsupported(Exception):
    """The library has no such feature."""


class Contestant(ABC):
    """A library at a job on a table. The defaults suit scikit-learn's interface."""

    def __init__(self, job: Job, table: Table) -> None:
        self.job = job
        self.table = table.standardised() if job.kind.endswith("softmax") and not job.raw else table
        p = table.X.shape[1]
        self.max_features = max(p // 3, 1) if table.regression else math.isqrt(p)

    @abstractmethod
    def fit(self, seed: int) -> Any:
        """Return a finished model of the table's training rows."""

    def predict(self, model: Any, X: np.ndarray) -> np.ndarray:
        return model.predict(X)

    def predict_proba(self, model: Any, X: np.ndarray) -> np.ndarray:
        return model.predict_proba(X)

    def coefficients(self, model: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return a softmax's (p, K) coefficients and (K,) intercepts."""
        coef, intercept = model.coef_.T, model.intercept_
        if len(intercept) > 1:
            return coef, intercept
        return np.hstack([-coef, coef]) / 2, np.hstack([-intercept, intercept]) / 2

    def importances(self, model: Any) -> Any:
        return model.feature_importances_

    def permutation_importances(self, model: Any) -> Any:
        from sklearn.inspection import permutation_importance

        return permutation_importance(model, self.table.X_test, self.table.y_test, n_repeats=1)

    def save_and_load(self, model: Any, path: Path) -> Any:
        path.write_bytes(pickle.dumps(model, protocol=5))
        return pickle.loads(path.read_bytes())


def enter(name: str, job: Job, table: Table) -> Contestant:
    """Import a library and set it to a job."""
    return importlib.import_module(f"{__name__}.{MODULES[name]}").Entry(job, table)


def matching_l2(table: Table) -> float:
    """Return the `l2` at which softmax has the objective of scikit-learn's default."""
    return 2.0 if table.n_classes == 2 else 1.0
