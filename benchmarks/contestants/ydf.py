"""Yggdrasil Decision Forests."""

from pathlib import Path
from typing import Any

import numpy as np
import ydf

from benchmarks.contestants import N_CORES, Contestant, Unsupported

ydf.verbose(0)


class Entry(Contestant):
    def fit(self, seed: int) -> Any:
        if self.job.kind != "forest":
            raise Unsupported
        table, depth = self.table, self.job.max_depth
        learner = ydf.RandomForestLearner(
            label="y",
            task=ydf.Task.REGRESSION if table.regression else ydf.Task.CLASSIFICATION,
            features=[ydf.Column(f"c{j}", ydf.Semantic.CATEGORICAL) for j in table.categorical],
            include_all_columns=True,
            num_trees=self.job.n_members,
            max_depth=-1 if depth is None else depth + 1,  # It counts the root.
            min_examples=1,
            num_candidate_attributes=self.max_features,
            winner_take_all=False,
            discretize_numerical_columns=True,
            compute_oob_performances=False,
            num_threads=N_CORES,
            random_seed=seed,
        )
        return learner.train(self._columns(table.X) | {"y": table.y})

    def _columns(self, X: np.ndarray) -> dict[str, np.ndarray]:
        if not (categorical := self.table.categorical):
            return {"x": X}
        codes = {f"c{j}": X[:, j].astype(np.int32) for j in categorical}
        return codes | {"x": np.delete(X, categorical, axis=1)}

    def predict(self, model: Any, X: np.ndarray) -> np.ndarray:
        if self.table.regression:
            return self.predict_proba(model, X)
        return model.predict_class(self._columns(X)).astype(int)

    def predict_proba(self, model: Any, X: np.ndarray) -> np.ndarray:
        return model.predict(self._columns(X), num_threads=N_CORES)

    def importances(self, model: Any) -> Any:
        return model.variable_importances()["SUM_SCORE"]

    def save_and_load(self, model: Any, path: Path) -> Any:
        path.write_bytes(model.serialize())
        return ydf.deserialize_model(path.read_bytes())

    def permutation_importances(self, model: Any) -> Any:
        return model.analyze(
            self._columns(self.table.X_test) | {"y": self.table.y_test},
            partial_dependence_plot=False,
            conditional_expectation_plot=False,
            shap_values=False,
            num_threads=N_CORES,
        )
