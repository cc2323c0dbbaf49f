"""scikit-learn's own checks. Their tables come in some twenty shapes, and each one compiles."""

import pytest
import sklearn.ensemble
import sklearn.linear_model
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils._test_common.instance_generator import PER_ESTIMATOR_XFAIL_CHECKS
from sklearn.utils.estimator_checks import check_estimator

import jaxens.sklearn as js

FEW = {"n_estimators": 5}
FOREST_MEMBER = DecisionTreeClassifier(max_features="sqrt")
PARAMETERS = {
    # The first two make the same learner, so that one compilation serves both.
    "RandomForestClassifier": FEW,
    "BaggingClassifier": FEW | {"estimator": FOREST_MEMBER, "max_features": None},
    "LogisticRegression": {},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", dict.fromkeys([*PARAMETERS, *js.__all__]))
def test_check_estimator(name):
    counterpart = getattr(sklearn.ensemble, name, sklearn.linear_model.LogisticRegression)
    estimator = getattr(js, name)(**PARAMETERS.get(name, FEW))
    excused = PER_ESTIMATOR_XFAIL_CHECKS.get(counterpart, {})
    results = check_estimator(estimator, expected_failed_checks=excused, on_skip=None, on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    assert sum(result["status"] == "passed" for result in results) > 50
