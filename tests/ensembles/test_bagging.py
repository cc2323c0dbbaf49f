import itertools
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import analysis
import jaxens as je
from tests.support import KEY, assert_same_arrays, blobs, fit_small, widen


class Shares(je.Model):
    shares: jax.Array
    weights: jax.Array

    def outputs(self, X):
        return jnp.tile(self.shares, (X.shape[0], 1))


class Prior(je.Learner):
    """Predicts the class frequencies, and keeps the weights that it was given."""

    def fit(self, key, X, y, weights, task):
        return Shares(jnp.zeros(task.n_classes).at[y].add(weights) / weights.sum(), weights)


class Voter(je.Model):
    key: jax.Array
    rate: jax.Array

    def outputs(self, X):
        lots = jax.vmap(lambda row: jax.random.uniform(jax.random.fold_in(self.key, row)))
        return jax.nn.one_hot((lots(X[:, 0].astype(int)) < self.rate).astype(int), 2)


class NoisyVoter(je.Learner):
    """Votes for class 1 at a given rate, independently for each row and member."""

    rate: float

    def fit(self, key, X, y, weights, task):
        return Voter(jax.random.key_data(key), self.rate)


def bags(n, n_members, weights=None, **options):
    model = je.fit(
        je.bagging(Prior(), n_members, **options),
        KEY,
        np.zeros((n, 1)),
        np.arange(n) % 2,
        weights=weights,
    )
    return model, np.asarray(je.inbag_counts(model))


@pytest.mark.parametrize("n", [2, 10, 5000])
def test_the_bootstrap_follows_its_exact_law(n):
    model, counts = bags(n, 2000)
    assert (counts.sum(axis=1) == n).all()
    np.testing.assert_array_equal(model.members.weights[:, :n], counts)
    assert np.mean(counts == 0) == pytest.approx(
        analysis.exclusion_probability(n), abs=0.025 / n**0.5
    )
    assert analysis.check_bootstrap(counts).p_value > 1e-3


def test_draws_are_even_over_millions_of_rows():
    _, counts = bags(3_000_000, 4)
    assert analysis.check_bootstrap(counts).p_value > 1e-3
    assert counts.sum(axis=0).var() == pytest.approx(4, rel=0.005)


def test_weights_are_the_odds_of_a_draw():
    weights = np.array([0, 1, 2, 3, 4, 0, 0.5, 1e-3, 5, 4.499])
    _, counts = bags(10, 2000, weights)
    assert (counts.sum(axis=1) == 8).all()
    np.testing.assert_allclose(counts.mean(axis=0), 8 * weights / 20, atol=0.08)


@pytest.mark.parametrize("max_samples, expected", [(0.29, 29), (7, 7), (0.001, 1)])
def test_a_subsample_has_exactly_its_size_and_favours_no_row(max_samples, expected):
    _, counts = bags(100, 2000, replace=False, max_samples=max_samples)
    assert counts.max() == 1 and (counts.sum(axis=1) == expected).all()
    assert np.abs(counts.mean(axis=0) - expected / 100).max() < 4 * (expected / 100 / 2000) ** 0.5


def test_a_subsample_larger_than_the_table_is_refused():
    with pytest.raises(ValueError, match="max_samples exceeds"):
        bags(100, 2, replace=False, max_samples=101)


@pytest.mark.parametrize("n_voters, rate", [(3, 0.25), (11, 0.4)])
def test_independent_voters_err_as_the_binomial_says(n_voters, rate):
    X = np.arange(100_000.0)[:, None]
    jury = je.bagging(NoisyVoter(rate), n_voters, vote="hard")
    error = je.predict(je.fit(jury, KEY, X[:4], [0, 0, 0, 1]), X).mean()
    assert error == pytest.approx(analysis.ensemble_error(n_voters, rate), abs=0.005)


def test_three_voters_at_a_quarter_err_five_times_in_thirty_two():
    model, _ = bags(10, 3, vote="hard")
    error = Fraction(0)
    for wrong in itertools.product([0, 1], repeat=3):
        jury = model.replace(members=model.members.replace(shares=jnp.eye(2)[np.array(wrong)]))
        error += int(je.predict(jury, [0.0])) * Fraction(3 ** (3 - sum(wrong)), 64)
    assert error == Fraction(5, 32) == analysis.ensemble_error(3, Fraction(1, 4))


@pytest.mark.parametrize(
    "learner, tolerance",
    [
        (je.bagging(je.stump(), 4000), 0.02),
        (je.bagging(je.stump(), 4, replace=False), 1e-6),
        pytest.param(je.bagging(je.tree(), 4000), 0.02, marks=pytest.mark.slow),
        pytest.param(je.extra_trees(4), 1e-6, marks=pytest.mark.slow),
    ],
)
def test_weights_count_exactly_once(learner, tolerance):
    model = fit_small(learner, [1, 1], [0, 1], [1, 3])
    assert je.predict_proba(model, widen([1]))[0, 1] == pytest.approx(0.75, abs=tolerance)


@pytest.mark.parametrize(
    "learner", [je.random_forest(4), je.bagging(je.softmax(), 4)], ids=["trees", "softmax"]
)
@pytest.mark.parametrize("y", [[0, 0, 0, 1, 2, 2, 2], [0, 2]])
def test_members_that_miss_a_class_keep_its_column(learner, y):
    x = np.arange(len(y))
    for seed in range(12):
        each = je.member_probabilities(fit_small(learner, x, y, key=jax.random.key(seed)), widen(x))
        assert each.shape == (4, len(y), 3)
        np.testing.assert_allclose(each.sum(axis=2), 1, atol=1e-5)
        assert 1 in y or each[..., 1].max() < 0.01


@pytest.mark.parametrize(
    "learner",
    [
        je.random_forest(2400, max_depth=1, max_features=1),
        pytest.param(je.random_forest(2400, max_depth=1, max_features=6), marks=pytest.mark.slow),
        pytest.param(je.stump_forest(2400, max_features=6), marks=pytest.mark.slow),
        pytest.param(je.random_forest(2400, max_features=6), marks=pytest.mark.slow),
    ],
)
def test_neither_draws_nor_ties_favour_a_column(learner):
    x = np.arange(32.0)
    model = je.fit(learner, KEY, np.tile(x[:, None], 12), x > 15)
    assert np.abs(2400 * je.feature_importances(model) - 200).max() <= 60


@pytest.mark.parametrize("max_depth", [1, pytest.param(None, marks=pytest.mark.slow)])
def test_a_node_draws_until_a_column_can_split_it(max_depth):
    y = np.arange(32) % 2
    X = np.zeros((32, 12))
    X[:, 9], X[np.arange(9), np.arange(9)] = y, 1
    model = je.fit(je.random_forest(2400, max_depth=max_depth, max_features=1), KEY, X, y)
    # Columns 0 to 8 vary in one row each, so they are constant in many bags but not in the table.
    assert (model.members.child[:, 0] > 0).all()


def test_a_count_of_one_is_not_a_share_of_one():
    X, y = blobs()
    one, every = (je.bagging(Prior(), 3, max_features=amount) for amount in (1, 1.0))
    assert one != every
    assert je.member_features(je.fit(one, KEY, X, y)).sum(axis=1).tolist() == [1, 1, 1]
    assert je.member_features(je.fit(every, KEY, X, y)).all()


def test_a_member_does_not_depend_on_how_many_there_are():
    few, many = (fit_small(je.bagging(je.stump(), count), *blobs()) for count in (3, 4000))
    assert_same_arrays(few.members, jax.tree.map(lambda array: array[:3], many.members))


@pytest.mark.parametrize("learner", [je.random_forest(4), je.stump_forest(4)], ids=["soft", "hard"])
def test_the_ensemble_is_the_mean_of_its_members(learner):
    X, y = blobs()
    model = fit_small(learner, X, y)
    each = np.stack([je.predict_proba(je.member(model, t), X) for t in range(4)])
    np.testing.assert_array_equal(je.member_probabilities(model, X), each)
    np.testing.assert_array_equal(je.member_predictions(model, X), each.argmax(axis=2))
    ballots = np.eye(3)[each.argmax(axis=2)] if learner.vote == "hard" else each
    np.testing.assert_allclose(je.predict_proba(model, X), ballots.mean(axis=0), atol=1e-6)
    with pytest.raises(IndexError, match="no member 4"):
        je.member(model, 4)
