"""Forests, bagging, AdaBoost and softmax regression as pure JAX functions."""

from jaxens.ensembles.adaboost import adaboost
from jaxens.ensembles.bagging import bagging
from jaxens.ensembles.members import (
    member,
    member_features,
    member_predictions,
    member_probabilities,
)
from jaxens.ensembles.out_of_bag import inbag_counts, oob_error, oob_predict, oob_predict_proba
from jaxens.ensembles.presets import extra_trees, random_forest, stump_forest
from jaxens.fitting import fit
from jaxens.inspection import describe, feature_importances, permutation_importances
from jaxens.learner import Learner, Model, Task
from jaxens.prediction import predict, predict_proba
from jaxens.records import static
from jaxens.status import check, ok
from jaxens.trees.learner import stump, tree

__all__ = [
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
    "inbag_counts",
    "member",
    "member_features",
    "member_predictions",
    "member_probabilities",
    "ok",
    "oob_error",
    "oob_predict",
    "oob_predict_proba",
    "permutation_importances",
    "predict",
    "predict_proba",
    "random_forest",
    "static",
    "stump",
    "stump_forest",
    "tree",
]
