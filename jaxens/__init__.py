"""Forests, bagging, AdaBoost and softmax regression as pure JAX functions.

The examples share a `key`, 128 rows `X` of four columns, labels `y` of three classes, and
`forest = je.fit(je.random_forest(4), key, X, y)`.
"""

from jaxens import linear
from jaxens.core.protocol import Learner, Model, Task
from jaxens.core.records import static
from jaxens.core.status import check, ok
from jaxens.ensembles.adaboost import adaboost
from jaxens.ensembles.bagging import bagging
from jaxens.ensembles.base import Ensemble
from jaxens.ensembles.model import EnsembleModel
from jaxens.ensembles.presets import extra_trees, random_forest, stump_forest
from jaxens.explain.inspection import describe, feature_importances, permutation_importances
from jaxens.explain.members import (
    member,
    member_features,
    member_predictions,
    member_probabilities,
)
from jaxens.explain.out_of_bag import inbag_counts, oob_error, oob_predict, oob_predict_proba
from jaxens.io import load, save
from jaxens.linear.learner import softmax
from jaxens.run import threads
from jaxens.run.fitting import fit
from jaxens.run.prediction import predict, predict_proba
from jaxens.run.stacks import pad_like
from jaxens.trees.learner import stump, tree

__all__ = [
    "Ensemble",
    "EnsembleModel",
    "Learner",
    "Model",
    "Task",
    "adaboost",
    "bagging",
    "check",
    "describe",
    "extra_trees",
    "feature_importances",
    "fit",
    "from_sklearn",
    "inbag_counts",
    "linear",
    "load",
    "member",
    "member_features",
    "member_predictions",
    "member_probabilities",
    "ok",
    "oob_error",
    "oob_predict",
    "oob_predict_proba",
    "pad_like",
    "permutation_importances",
    "predict",
    "predict_proba",
    "random_forest",
    "save",
    "softmax",
    "static",
    "stump",
    "stump_forest",
    "tree",
]


def from_sklearn(estimator: object) -> Model:
    """Convert a fitted scikit-learn tree, random forest, extra trees or logistic regression.

    The model works under `jit`, and its label k stands for `estimator.classes_[k]`. It has the
    precision that is in force now, and a forest has no bags.

    Raises:
        TypeError: For any other estimator.
        ValueError: If it is not fitted, has several outputs, or has categorical splits.
    """
    from jaxens.sklearn.convert import convert  # scikit-learn is optional, and slow to import.

    threads.refuse_after_fork()
    return convert(estimator)
