import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_digits
from sklearn.ensemble import BaggingRegressor, RandomForestClassifier, RandomForestRegressor

import analysis as an

X, Y = load_diabetes(return_X_y=True)
COUNTERS = [
    an.diagnose,
    an.error_curve,
    lambda votes, y: an.oob_bound(votes, y, np.zeros(np.shape(votes))),
    lambda votes, y: an.bias_variance([votes, votes], y, loss="zero_one"),
]


def outputs(forest, X):
    return np.stack([tree.predict(X) for tree in forest])


@pytest.mark.parametrize("rows", [slice(300), slice(300, None)], ids=["training", "new"])
@pytest.mark.parametrize(
    ("y", "min_leaf"), [(Y, 1), (Y, 5), (Y // 12, 1), (Y // 40, 1), (Y / 7, 1), (Y // 150 / 2, 5)]
)
def test_regression_outputs_are_not_counted_as_votes(y, min_leaf, rows):
    forest = RandomForestRegressor(9, min_samples_leaf=min_leaf, random_state=0)
    values = outputs(forest.fit(X[:300], y[:300]), X[rows])
    for count in COUNTERS:
        for votes in (values, values.astype(np.float32), values.tolist()):
            with pytest.raises(ValueError, match="regression values"):
                count(votes, y[rows])


def test_exact_outputs_for_a_continuous_target_are_refused():
    with pytest.raises(ValueError, match="regression values"):
        an.diagnose([Y / 7] * 3, Y / 7)


@pytest.mark.parametrize("kind", [RandomForestRegressor, BaggingRegressor])
def test_a_regressor_is_known_even_if_its_outputs_look_like_labels(kind):
    y = Y // 200
    ensemble = kind(n_estimators=5, random_state=0).fit(X, y)
    values = an.votes_from_sklearn(ensemble, X)
    for count in COUNTERS:
        with pytest.raises(ValueError, match="outputs of a regressor"):
            count(values[:, :100], y[:100])
    loss = an.bias_variance([values, values], y, loss="squared").loss
    assert loss == pytest.approx(np.mean((ensemble.predict(X) - y) ** 2))
    assert an.diagnose(values.astype(int), y) == an.diagnose(values > 0.5, y > 0.5)
    assert (type(values.mean()), type(values - y)) == (np.float64, np.ndarray)


def test_labels_held_as_floats_are_still_labels():
    images, digits = load_digits(return_X_y=True)
    forest = RandomForestClassifier(9, random_state=0).fit(images[:500], digits[:500])
    votes, y = outputs(forest, images[500:]), digits[500:]
    assert an.diagnose(votes, y) == an.diagnose(votes.astype(int), y)


def test_ordered_classes_pass_as_integers_or_indices():
    y = Y // 40 + 1
    forest = RandomForestClassifier(9, random_state=0).fit(X, y)
    report = an.diagnose(an.votes_from_sklearn(forest, X), y)
    assert report == an.diagnose(outputs(forest, X), y, classes=forest.classes_)
    assert report.n_classes == len(set(y))
