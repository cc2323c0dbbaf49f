"""Read votes and bags from scikit-learn's forests and bagging, without importing it."""

from typing import Any

import numpy as np
import scipy

from analysis import _arguments as arguments


def votes_from_sklearn(ensemble: Any, X: Any) -> np.ndarray:
    """Each member's predictions as a (T, n) array, in the labels that the ensemble was fitted on.

    The members themselves predict class indices, and in bagging each sees its own columns.

    Args:
        ensemble: A fitted random forest, extra trees or bagging estimator with one output.
        X: The rows to predict, as the ensemble takes them.
    """
    _check_ensemble(ensemble)
    names = getattr(ensemble, "feature_names_in_", None)
    if names is not None and hasattr(X, "columns") and list(X.columns) != list(names):
        raise ValueError("X must have the columns that the ensemble was fitted on, in that order")
    X = X.tocsr() if scipy.sparse.issparse(X) else np.asarray(X)
    if X.shape[1:] != (ensemble.n_features_in_,):
        raise ValueError(f"X must have shape (rows, {ensemble.n_features_in_}), got {X.shape}")
    members = ensemble.estimators_
    columns = getattr(ensemble, "estimators_features_", [slice(None)] * len(members))
    votes = np.stack([m.predict(X[:, c]) for m, c in zip(members, columns, strict=True)])
    return ensemble.classes_[votes.astype(np.intp)] if hasattr(ensemble, "classes_") else votes


def inbag_from_sklearn(ensemble: Any, n: int) -> np.ndarray:
    """How often each member drew each training row, as a (T, n) array.

    Args:
        ensemble: A fitted random forest, extra trees or bagging estimator.
        n: The number of rows that it was fitted on.
    """
    _check_ensemble(ensemble)
    n = int(arguments.single("n", arguments.count("n", n)))
    samples = ensemble.estimators_samples_
    if len(samples) != len(ensemble.estimators_):
        raise ValueError("this ensemble lost its earlier bags to warm_start: fit it in one call")
    # scikit-learn has no public record of the number of training rows.
    fitted = getattr(ensemble, "_n_samples", n)
    if n != fitted or max(sample.max() for sample in samples) >= n:
        raise ValueError(f"n must be the number of rows that the ensemble was fitted on, got {n}")
    return np.stack([np.bincount(sample, minlength=n).astype(np.int32) for sample in samples])


def _check_ensemble(ensemble: Any) -> None:
    if not (hasattr(type(ensemble), "estimators_samples_") and hasattr(ensemble, "estimators_")):
        raise ValueError(
            "expected a fitted scikit-learn forest or bagging ensemble (of a pipeline, pass the "
            f"last step), got {type(ensemble).__name__}"
        )
    if getattr(ensemble, "n_outputs_", 1) != 1:
        raise ValueError("the ensemble must have one output")
