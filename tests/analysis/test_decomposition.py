from dataclasses import astuple

import numpy as np
import pytest
from scipy import stats

import analysis as an


def test_squared_loss_recovers_known_terms():
    rng = np.random.default_rng(0)
    y = rng.normal(size=50)
    shared, own = rng.normal(size=(400, 1, 50)), 2 * rng.normal(size=(400, 5, 50))
    parts = an.bias_variance(y + 3 + shared + own, y, loss="squared")
    assert astuple(parts) == pytest.approx((9 + 1 + 4 / 5, 9, 5, 4 * 4 / 5), rel=0.02)
    assert parts.loss == pytest.approx(parts.bias + parts.variance - parts.diversity, rel=1e-12)
    assert an.bias_variance(y + shared[:, 0], y, loss="squared").diversity == 0
    assert "ensemble loss" in str(parts)


def test_zero_one_loss_against_modes():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=200)
    votes = y ^ (rng.random((7, 5, 200)) < rng.random(200) ** 2)
    bias, loss = ((stats.mode(votes, axis=axis).mode != y).mean() for axis in (0, 1))
    member, names = (votes != y).mean(), np.array(["no", "yes"])
    parts = an.bias_variance(names[votes], names[y], loss="zero_one")
    assert astuple(parts) == pytest.approx((loss, bias, member - bias, member - loss))
    assert an.bias_variance(votes, names[y], loss="zero_one", classes=names) == parts


@pytest.mark.parametrize("loss", ["squared", "zero_one"])
def test_weights_mask_and_repeat_rows(loss):
    rng = np.random.default_rng(0)
    votes, y, weights = (
        rng.integers(3, size=(4, 4, 30)),
        rng.integers(3, size=30),
        np.arange(30) % 3,
    )
    masked = an.bias_variance(np.where(weights, votes, np.nan), y, loss=loss, weights=weights)
    repeated = an.bias_variance(votes.repeat(weights, axis=2), y.repeat(weights), loss=loss)
    assert astuple(masked) == pytest.approx(astuple(repeated))


@pytest.mark.parametrize(
    ("predictions", "y", "loss", "message"),
    [
        (np.zeros((2, 3, 4)), np.zeros(4), "log", "loss must be"),
        (np.zeros((2, 3, 4)), np.zeros(3), "squared", "must have shape"),
        (np.zeros((1, 3, 4)), np.zeros(4), "squared", "at least 2 refits"),
        (np.full((2, 4), np.nan), np.zeros(4), "squared", "finite"),
        ([[0, 1], [0, 1]], [1, 2], "zero_one", "class indices"),
    ],
)
def test_bad_input(predictions, y, loss, message):
    with pytest.raises(ValueError, match=message):
        an.bias_variance(predictions, y, loss=loss)
