"""scikit-learn, on every core."""

import warnings
from types import MappingProxyType
from typing import Any

from sklearn import ensemble, linear_model
from sklearn.exceptions import ConvergenceWarning

from benchmarks.contestants import Contestant, Unsupported

# The optimum suite shows how far from converged each fit is.
warnings.simplefilter("ignore", ConvergenceWarning)


class Entry(Contestant):
    forests: Any = ensemble
    solver_options: Any = MappingProxyType({})

    def fit(self, seed: int) -> Any:
        return self.estimator(seed).fit(self.table.X, self.table.y)

    def estimator(self, seed: int) -> Any:
        kind, n_members = self.job.kind, self.job.n_members
        if kind == "adaboost":
            return ensemble.AdaBoostClassifier(n_estimators=n_members, random_state=seed)
        if not kind.endswith("softmax"):
            return self._forest(seed)
        softmax = linear_model.LogisticRegression(**self.solver_options)
        if kind == "softmax":
            return softmax
        return ensemble.BaggingClassifier(softmax, n_members, n_jobs=-1, random_state=seed)

    def _forest(self, seed: int) -> Any:
        name = "ExtraTrees" if self.job.kind == "extra_trees" else "RandomForest"
        name += "Regressor" if self.table.regression else "Classifier"
        forest = getattr(self.forests, name)(
            self.job.n_members,
            max_depth=self.job.max_depth,
            max_features=self.max_features,
            n_jobs=-1,
            random_state=seed,
        )
        if not self.table.categorical:
            return forest
        if "categorical_features" not in forest.get_params():
            raise Unsupported
        return forest.set_params(categorical_features=list(self.table.categorical))
