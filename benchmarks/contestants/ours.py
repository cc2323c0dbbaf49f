"""jaxens, through plain calls."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxens as je
from benchmarks.contestants import Contestant, matching_l2


class Entry(Contestant):
    def learner(self) -> je.Learner:
        kind, n_members, max_depth, _ = self.job
        if kind.endswith("softmax"):
            softmax = je.softmax(l2=matching_l2(self.table))
            return softmax if kind == "softmax" else je.bagging(softmax, n_members)
        if kind == "adaboost":
            return je.adaboost(n_rounds=n_members)
        if kind == "stump_forest":
            return je.stump_forest(n_members)
        forest = je.extra_trees if kind == "extra_trees" else je.random_forest
        task = "regression" if self.table.regression else "classification"
        return forest(n_members, max_depth=max_depth, max_features=self.max_features, task=task)

    def fit(self, seed: int) -> Any:
        X, y, *_, categorical = self.table
        key = jax.random.key(seed)
        model = je.fit(self.learner(), key, X, y, categorical=categorical or None, progress=False)
        return jax.block_until_ready(model)

    def predict(self, model: Any, X: np.ndarray) -> np.ndarray:
        return np.asarray(je.predict(model, X))

    def predict_proba(self, model: Any, X: np.ndarray) -> np.ndarray:
        return np.asarray(je.predict_proba(model, X))

    def coefficients(self, model: Any) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(model.coef), np.asarray(model.intercept)

    def importances(self, model: Any) -> Any:
        return np.asarray(je.feature_importances(model))

    def permutation_importances(self, model: Any) -> Any:
        X, y = self.table.X_test, self.table.y_test
        return np.asarray(je.permutation_importances(model, jax.random.key(0), X, y))

    def save_and_load(self, model: Any, path: Path) -> Any:
        je.save(model, path)
        return jax.block_until_ready(je.load(path))
