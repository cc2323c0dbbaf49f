"""Read votes and bags from scikit-learn's forests and bagging."""

from typing import Any

import numpy as np

from analysis import _arguments as arguments
from analysis._regression import RegressionValues


def votes_from_sklearn(ensemble: Any, X: Any) -> np.ndarray:
    """Each member's predictions as a (T, n) array, in the labels that the ensemble was fitted on.

    The members themselves predict class indices, and in bagging each sees its own columns.
    Float labels come back as integers, which sets them apart from a regressor's values. Those
    suit `bias_variance(loss="squared")`, and whatever counts votes refuses them.

    Args:
        ensemble: A fitted random forest, extra trees or bagging estimator with one output.
        X: The rows to predict, as the ensemble takes them.

    Examples:
        >>> from sklearn.ensemble import RandomForestClassifier
        >>> X, y = [[0], [1]] * 20, ["no", "yes"] * 20
        >>> votes_from_sklearn(RandomForestClassifier(2, random_state=0).fit(X, y), [[1]]).tolist()
        [['yes'], ['yes']]
    """
    _check_ensemble(ensemble)
    names = list(getattr(ensemble, "feature_names_in_", []))
    if names and list(getattr(X, "column_names", getattr(X, "columns", names))) != names:
        raise ValueError("X must have the columns that the ensemble was fitted on, in that order")
    categorical = getattr(ensemble, "is_categorical_", None) is not None
    outputs = np.stack(_leaf_outputs(ensemble, X) if categorical else _predictions(ensemble, X))
    if not hasattr(ensemble, "classes_"):
        return outputs.view(RegressionValues)
    labels = ensemble.classes_
    if labels.dtype.kind == "f":  # scikit-learn admits only whole ones
        labels = labels.astype(np.int64)
    return labels[outputs.astype(np.intp)]


def _predictions(ensemble: Any, X: Any) -> list[np.ndarray]:
    from sklearn.utils import check_array

    X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
    if X.shape[1] != ensemble.n_features_in_:
        raise ValueError(f"X must have shape (rows, {ensemble.n_features_in_}), got {X.shape}")
    members = ensemble.estimators_
    columns = getattr(ensemble, "estimators_features_", [slice(None)] * len(members))
    return [member.predict(X[:, c]) for member, c in zip(members, columns, strict=True)]


def _leaf_outputs(forest: Any, X: Any) -> list[np.ndarray]:
    """Only the forest can encode categories, so it finds the leaves for its trees."""
    values = (member.tree_.value[:, 0] for member in forest.estimators_)
    outputs = (v.argmax(axis=1) if hasattr(forest, "classes_") else v[:, 0] for v in values)
    return [output[leaves] for output, leaves in zip(outputs, forest.apply(X).T, strict=True)]


def inbag_from_sklearn(ensemble: Any, n: int) -> np.ndarray:
    """How often each member drew each training row, as a (T, n) array.

    Args:
        ensemble: A fitted random forest, extra trees or bagging estimator.
        n: The number of rows that it was fitted on.

    Examples:
        >>> from sklearn.ensemble import RandomForestClassifier
        >>> X, y = [[0], [1]] * 20, ["no", "yes"] * 20
        >>> inbag_from_sklearn(RandomForestClassifier(2).fit(X, y), 40).sum(axis=1).tolist()
        [40, 40]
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
    inbag = np.stack([np.bincount(sample, minlength=n).astype(np.int32) for sample in samples])
    # A forest draws its bags again from its latest settings, which its trees may not have had.
    if ensemble.bootstrap and not hasattr(ensemble, "estimators_features_"):
        seen = [member.tree_.n_node_samples[0] for member in ensemble.estimators_]
        if (np.count_nonzero(inbag, axis=1) != seen).any():
            raise ValueError(
                "this forest's rows, weights or max_samples changed after some trees were grown, "
                "so their bags are lost: fit it in one call"
            )
    return inbag


def _check_ensemble(ensemble: Any) -> None:
    if not (hasattr(type(ensemble), "estimators_samples_") and hasattr(ensemble, "estimators_")):
        raise ValueError(
            "expected a fitted scikit-learn forest or bagging ensemble (of a pipeline, pass the "
            f"last step), got {type(ensemble).__name__}"
        )
    if getattr(ensemble, "n_outputs_", 1) != 1:
        raise ValueError("the ensemble must have one output")
