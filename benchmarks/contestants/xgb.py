"""XGBoost: its random forest mode, and boosted stumps in place of AdaBoost."""

from typing import Any

import numpy as np
import xgboost

from benchmarks.contestants import N_CORES, Contestant, Unsupported


class Entry(Contestant):
    def fit(self, seed: int) -> Any:
        X, y, *_, categorical = self.table
        options = {"max_depth": self.job.max_depth or 0, "n_jobs": N_CORES, "random_state": seed}
        if categorical:
            types = ["c" if column in categorical else "q" for column in range(X.shape[1])]
            options |= {"enable_categorical": True, "feature_types": types}
        estimator = xgboost.XGBRegressor if self.table.regression else xgboost.XGBClassifier
        return estimator(**options, **self._ensemble()).fit(X, y)

    def _ensemble(self) -> dict[str, Any]:
        if self.job.kind == "adaboost":
            return {"n_estimators": self.job.n_members}
        if self.job.kind != "forest":
            raise Unsupported
        return {
            "n_estimators": 1,
            "num_parallel_tree": self.job.n_members,
            "learning_rate": 1,
            "subsample": 0.632,  # as many distinct rows as a bootstrap has
            "colsample_bynode": (self.max_features + 0.01) / self.table.X.shape[1],
            "reg_lambda": 1e-5,
            "min_child_weight": 1e-3,
        }

    def predict_proba(self, model: Any, X: np.ndarray) -> np.ndarray:
        return model.get_booster().inplace_predict(X)  # its fastest way
