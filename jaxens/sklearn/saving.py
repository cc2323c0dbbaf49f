"""Estimators as plain data, for `jaxens.save` and `jaxens.load`."""

import inspect
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, is_regressor
from sklearn.utils.validation import check_is_fitted

import jaxens as je
import jaxens.sklearn
from jaxens.core.inputs import MAX_FEATURES
from jaxens.core.targets import Reals
from jaxens.io.consistency import check_model, require
from jaxens.sklearn import cells
from jaxens.sklearn.base import fitted_attributes
from jaxens.sklearn.encoding import Encoding
from jaxens.sklearn.parameters import MEMBER_TYPES

OWN = {f"jaxens.{name}": getattr(jaxens.sklearn, name) for name in jaxens.sklearn.__all__}
CLASSES = OWN | {f"sklearn.{cls.__name__}": cls for cls in MEMBER_TYPES}
ATTRIBUTES = {"model_", "encoding_", "classes_", "n_features_in_", "feature_names_in_"}
ATTRIBUTES |= {"oob_score_", "oob_decision_function_", "oob_prediction_"}
KINDS = {cells.CATEGORIES, cells.DATES, cells.ZONED_DATES, cells.DURATIONS}


class Packed(NamedTuple):
    """An estimator. Parameters at their defaults are left out, as releases differ in those."""

    name: str
    parameters: dict[str, Any]
    attributes: dict[str, Any]


class Seeded(NamedTuple):
    """A `numpy.random.RandomState`."""

    state: tuple[Any, ...]


TYPES: dict[str, type] = {
    "jaxens.Estimator": Packed,
    "jaxens.RandomState": Seeded,
    "jaxens.Encoding": Encoding,
    "jaxens.tree": type(je.tree()),
    "jaxens.bagging": type(je.random_forest()),
    "jaxens.adaboost": type(je.adaboost()),
    "jaxens.softmax": type(je.softmax()),
}


def pack(estimator: Any) -> Packed:
    """Return a fitted estimator as data."""
    if type(estimator) not in OWN.values():
        raise TypeError(
            f"save takes the estimators of jaxens.sklearn, not a {type(estimator).__name__}; "
            "convert scikit-learn's with from_sklearn, and pickle a Pipeline or a subclass"
        )
    check_is_fitted(estimator)
    attributes = {k: v for k, v in fitted_attributes(estimator).items() if k in ATTRIBUTES}
    return _pack_parameter(estimator)._replace(attributes=attributes)


def _pack_parameter(value: Any) -> Any:
    if isinstance(value, np.random.RandomState):
        return Seeded(tuple(value.get_state()))
    if hasattr(value, "to_numpy"):  # such as a frame's columns, given as categorical_features
        return value.to_numpy()
    for name, cls in CLASSES.items():
        if type(value) is cls:
            defaults = inspect.signature(cls).parameters
            changed = {
                key: _pack_parameter(setting)
                for key, setting in value.get_params(deep=False).items()
                if repr(setting) != repr(defaults[key].default)
            }
            return Packed(name, changed, {})
    return value


def unpack(packed: Any) -> BaseEstimator:
    """Rebuild a fitted estimator, after checking that its parts fit together."""
    require(isinstance(packed, Packed) and packed.name in OWN, "it holds no known estimator")
    require(set(packed.attributes) <= ATTRIBUTES, "the estimator has unknown attributes")
    estimator = _unpack_parameter(packed)
    vars(estimator).update(packed.attributes)
    model, regression = estimator.model_, is_regressor(estimator)
    width = check_model(model)
    require(np.ndim(model.status) == 0 and model.status == 0, "the estimator's model is not sound")
    require((model.signature.target == Reals()) == regression, "the model is for another task")
    if not regression:
        labelled = estimator.classes_.ndim == 1 and width in (len(estimator.classes_), None)
        require(labelled, "the labels do not match the model's classes")
    _check_columns(estimator)
    return estimator


def _unpack_parameter(value: Any) -> Any:
    if isinstance(value, Seeded):
        generator = np.random.RandomState()
        require(0 <= value.state[2] <= len(value.state[1]), "the random state is out of range")
        generator.set_state(value.state)
        return generator
    if isinstance(value, Packed):
        return CLASSES[value.name](**{k: _unpack_parameter(v) for k, v in value.parameters.items()})
    return value


def _check_columns(estimator: Any) -> None:
    encoding, n_features = estimator.encoding_, estimator.n_features_in_
    require(isinstance(encoding, Encoding), "the estimator has no encoding")
    require(0 < n_features <= MAX_FEATURES, "bad number of columns")
    for per_column in (
        encoding.names,
        encoding.means,
        getattr(estimator, "feature_names_in_", None),
    ):
        require(per_column is None or np.shape(per_column) == (n_features,), "columns are missing")
    require([j in range(n_features) for j in encoding.kinds], "a described column is not there")
    require(set(encoding.kinds.values()) <= KINDS, "a column is of an unknown kind")
    categorical = {j for j, kind in encoding.kinds.items() if kind == cells.CATEGORIES}
    require(categorical == set(encoding.levels), "a categorical column has no levels")
    for levels in encoding.levels.values():
        require(levels == sorted(set(map(str, levels))), "a column's levels are out of order")
    for j, order in encoding.orders.items():
        complete = j in categorical and set(order) >= set(encoding.levels[j]) > set()
        require(complete and order == list(dict.fromkeys(map(str, order))), "an order is unsound")
    for j, knots in encoding.knots.items():
        require(j in range(n_features) and j not in encoding.kinds, "a column holds no integers")
        ascending = knots.ndim == 1 and len(knots) > 0 and np.all(knots[1:] > knots[:-1])
        require(bool(ascending), "a column's integers are out of order")
    width = encoding.widths(n_features).sum()
    require(width == estimator.model_.signature.n_features, "the model has other columns")
