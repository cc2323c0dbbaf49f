"""Which classes stand for the records of an estimator's file."""

import inspect
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_regressor
from sklearn.utils.validation import check_is_fitted

import jaxens.sklearn
from jaxens import io
from jaxens.core.targets import Classes, Reals
from jaxens.io.bindings import bind
from jaxens.io.checks import require
from jaxens.sklearn.encoding import Encoding
from jaxens.sklearn.parameters import MEMBER_TYPES

OWN = {vars(jaxens.sklearn)[name]: f"jaxens.{name}" for name in jaxens.sklearn.__all__}
NAMES = OWN | {cls: f"sklearn.{cls.__name__}" for cls in MEMBER_TYPES}
CLASSES = {name: cls for cls, name in NAMES.items()}


class Fitted(dict[str, Any]):
    """An estimator and its fitted attributes, whose names here lack their last underscore."""


def save(estimator: Any, path: Path) -> None:
    if type(estimator) not in OWN:
        raise TypeError(
            f"save takes the estimators of jaxens.sklearn, not a {type(estimator).__name__}; "
            "convert scikit-learn's with from_sklearn, and pickle a Pipeline or a subclass"
        )
    check_is_fitted(estimator)
    fitted = {name[:-1]: value for name, value in vars(estimator).items() if name.endswith("_")}
    io.write(path, "estimator", Fitted(fitted, estimator=estimator), BINDINGS)


def _build_fitted(estimator: Any, **fitted: Any) -> Any:
    require(type(estimator) in OWN, "it holds no known estimator")
    vars(estimator).update({f"{k}_": value for k, value in fitted.items() if value is not None})
    model, target = estimator.model_, Reals if is_regressor(estimator) else Classes
    require(np.ndim(model.status) == 0 and model.status == 0, "the estimator's model is not sound")
    require(isinstance(model.signature.target, target), "the model is for another task")
    require(target is Reals or fitted["classes"] is not None, "the classifier has no labels")
    width = estimator.encoding_.widths(estimator.n_features_in_).sum()
    require(width == model.signature.n_features, "the model has other columns")
    return estimator


def _read_estimator(estimator: Any, field: str) -> Any:
    """Give its name or its parameters. Defaults are left out, as releases differ in those."""
    if field == "name":
        return NAMES[type(estimator)]
    defaults = inspect.signature(type(estimator)).parameters
    return {  # categorical_features may be a frame's columns.
        name: value.to_numpy() if hasattr(value, "to_numpy") else value
        for name, value in estimator.get_params(deep=False).items()
        if repr(value) != repr(defaults[name].default)
    }


def _build_generator(state: tuple[Any, ...]) -> np.random.RandomState:
    require(0 <= state[2] <= len(state[1]), "the random state is out of range")
    generator = np.random.RandomState()
    generator.set_state(state)
    return generator


ESTIMATOR = bind("Estimator", lambda name, parameters: CLASSES[name](**parameters), _read_estimator)
BINDINGS = io.BINDINGS | dict.fromkeys(NAMES, ESTIMATOR)
BINDINGS[Fitted] = bind("Fitted", _build_fitted, Fitted.get)
BINDINGS[Encoding] = bind("Encoding", Encoding)
BINDINGS[np.random.RandomState] = bind("RandomState", _build_generator, lambda r, _: r.get_state())
