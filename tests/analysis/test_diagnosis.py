import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import analysis as an


def beta_votes(T, n, a=1, b=4, seed=0):
    rng = np.random.default_rng(seed)
    y, difficulty = rng.integers(2, size=n), rng.beta(a, b, n)
    return y ^ (rng.random((T, n)) < difficulty), y, difficulty


def subset_error(cast, label, t):
    """One row's error, averaged over every subset of t of its votes."""
    errors = []
    for subset in itertools.combinations(cast, t):
        counts = Counter(subset)
        leaders = [vote for vote, count in counts.items() if count == max(counts.values())]
        errors.append(1 - leaders.count(label) / len(leaders))
    return np.mean(errors)


@pytest.mark.parametrize(("K", "tolerance"), [(2, 1e-12), (4, 5e-3)])
@pytest.mark.parametrize("bagged", [False, True])
def test_curve_against_every_subset(K, tolerance, bagged):
    rng = np.random.default_rng(K)
    votes, y, weights = rng.integers(K, size=(8, 40)), rng.integers(K, size=40), rng.random(40)
    inbag = rng.poisson(0.4, votes.shape) if bagged else np.zeros(votes.shape)
    curve = an.error_curve(votes, y, inbag=inbag if bagged else None, weights=weights)
    voters = (inbag == 0).sum(axis=0)
    assert len(curve) == max(t for t in range(9) if weights @ (voters >= t) >= 0.95 * weights.sum())
    for t, error in enumerate(curve, 1):
        rows = np.flatnonzero(voters >= t)
        errors = [subset_error(votes[inbag[:, i] == 0, i], y[i], t) for i in rows]
        assert error == pytest.approx(np.average(errors, weights=weights[rows]), abs=tolerance)


def test_figures_against_their_definitions():
    votes, y, _ = beta_votes(6, 300)
    wrong, report = votes != y, an.diagnose(votes, y)
    r = wrong.mean()
    both = np.mean([(a & b).mean() for a, b in itertools.combinations(wrong, 2)])
    c = (both - r**2) / (r - r**2)
    assert (report.member_error, report.correlation) == pytest.approx((r, c))
    assert report.independent_error == pytest.approx(an.ensemble_error(5, r))
    assert report.correlated_error == pytest.approx(an.ensemble_error(5, r, correlation=c))
    observed = (wrong.sum(axis=0) > 3).mean() + (wrong.sum(axis=0) == 3).mean() / 2
    assert report.observed_error == report.predicted_error == pytest.approx(observed)


def test_out_of_bag_votes_predict_the_whole_ensemble():
    votes, y, difficulty = beta_votes(41, 60_000)
    inbag = np.random.default_rng(1).poisson(1, votes.shape)
    report = an.diagnose(np.where(inbag, y, votes), y, inbag=inbag, tolerance=0.005)
    whole, floor = ((votes != y).mean(axis=0) > 0.5).mean(), (difficulty > 0.5).mean()
    assert report.correlation == pytest.approx(1 / 6, abs=0.005)
    assert report.observed_error > whole + 0.01
    assert (report.predicted_error, report.floor) == pytest.approx((whole, floor), abs=0.003)
    needed = an.members_needed(0.2, 0.0625 + 0.005, correlation=1 / 6)
    assert report.members_needed == pytest.approx(needed, rel=0.15)
    assert "More members would gain" in str(report)


def test_the_floor_follows_the_votes_where_the_beta_model_is_wrong():
    rng = np.random.default_rng(0)
    difficulty = np.where(np.arange(5000) < 500, 0.9, 0.2)
    report = an.diagnose(rng.random((101, 5000)) < difficulty, np.zeros(5000, bool))
    assert report.correlated_error > 0.15
    assert report.floor == pytest.approx(0.1, abs=0.001)
    assert report.members_needed == pytest.approx(an.members_needed(0.2, 0.001 / 0.9), abs=2)
    assert "would not help" in str(report)


def test_independent_members_have_no_floor_and_guessing_ones_no_hope():
    draws, y = np.random.default_rng(0).random((31, 20_000)), np.zeros(20_000, int)
    report = an.diagnose(draws < 0.4, y)
    assert report.floor < 0.01
    assert report.members_needed == pytest.approx(an.members_needed(0.4, 0.001), rel=0.3)
    assert an.diagnose(draws < 0.5, y).floor == pytest.approx(0.5, abs=0.1)
    assert "would hurt" in str(an.diagnose(draws < 0.6, y))


def test_many_classes_get_no_two_class_figure():
    rng = np.random.default_rng(0)
    chances = rng.dirichlet([3, 1, 1, 1], size=40_000)
    votes = (rng.random((61, 40_000, 1)) > chances.cumsum(axis=1)[:, :3]).sum(axis=2)
    report = an.diagnose(votes, np.zeros(40_000, int))
    assert (report.n_classes, report.independent_error, report.correlated_error) == (4, None, None)
    assert report.floor == pytest.approx((chances.argmax(axis=1) != 0).mean(), abs=0.007)
    assert report.curve[-1] == pytest.approx(report.observed_error)
    assert "formula for" not in str(report)
    assert str(report).startswith("Hard votes")


def test_rows_are_called_held_out_only_if_the_caller_says_so():
    votes, y, _ = beta_votes(9, 50)
    untold, told = an.diagnose(votes, y), an.diagnose(votes, y, held_out=True)
    bagged = an.diagnose(votes, y, inbag=np.eye(9, 50))
    assert [report.held_out for report in (untold, told, bagged)] == [False, True, False]
    assert ["held out" in str(report) for report in (untold, told, bagged)] == [False, True, False]
    assert ["pass inbag" in str(report) for report in (untold, told, bagged)] == [
        True,
        False,
        False,
    ]
    assert untold.observed_error == told.observed_error
    with pytest.raises(ValueError, match="not both"):
        an.diagnose(votes, y, inbag=np.eye(9, 50), held_out=True)


def test_degenerate_ensembles():
    y = np.array([0, 1, 1, 0])
    perfect, clones, alone = (an.diagnose(v, y) for v in ([y] * 9, [[0, 1, 1, 1]] * 9, [[0] * 4]))
    assert (perfect.correlation, perfect.floor, perfect.members_needed) == (None, 0, 1)
    assert (clones.correlation, clones.floor, clones.members_needed) == pytest.approx((1, 0.25, 1))
    assert (alone.observed_error, alone.floor) == (0.5, None)
    assert "too few" in str(alone)


def test_small_random_ensembles_give_figures_in_range():
    rng = np.random.default_rng(0)
    for _ in range(60):
        T, n, K = rng.integers(1, 30), rng.integers(1, 12), rng.integers(2, 4)
        inbag = rng.poisson(1, (T, n)) * (np.arange(T) > 0)[:, None] if rng.integers(2) else None
        votes, y = rng.integers(K, size=(T, n)), rng.integers(K, size=n)
        report = an.diagnose(votes, y, inbag=inbag, classes=range(K))
        figures = [report.floor, report.predicted_error, report.observed_error, *report.curve]
        assert all(0 <= figure <= 1 for figure in figures if figure is not None)
        assert "nan" not in str(report)


@pytest.mark.parametrize(
    "labels", [["no", "yes"], [b"a", b"b"], [-1, 1], [1, 2], [False, True], [0.5, 2.5], [7, 2**62]]
)
def test_any_labels(labels):
    votes, y, _ = beta_votes(9, 50)
    labels, expected = np.array(labels), an.diagnose(votes, y)
    assert an.diagnose(labels[votes], labels[y]) == expected
    assert an.diagnose(labels[votes].tolist(), pd.Series(labels[y], dtype="category")) == expected
    assert an.diagnose(pd.DataFrame(labels[votes]), pd.DataFrame(labels[y])) == expected
    assert an.diagnose(votes.astype(float), labels[y], classes=labels) == expected


def test_votes_for_a_class_that_y_lacks():
    report = an.diagnose([["b", "c"], ["a", "c"], ["d", "b"]], ["b", "c"])
    assert (report.n_classes, report.observed_error) == pytest.approx((4, 1 / 3))


def test_weights_mask_and_repeat_rows():
    votes, y, _ = beta_votes(15, 60)
    weights = np.arange(60) % 3
    masked = an.diagnose(
        np.where(weights, votes, -1), np.where(weights, y, np.nan), weights=weights
    )
    repeated = an.diagnose(np.repeat(votes, weights, axis=1), np.repeat(y, weights))
    for name in ("member_error", "correlation", "observed_error", "floor", "curve"):
        assert getattr(masked, name) == pytest.approx(getattr(repeated, name))
    assert masked.rows == 40


@pytest.mark.parametrize(
    ("votes", "y", "options", "message"),
    [
        ([[0, 1], [1, 1]], ["no", "yes"], {}, "class indices"),
        ([[0, 1], [1, 1]], [1, 2], {}, "class indices"),
        ([[0, 1], [1, 1]], [-1, 1], {}, "class indices"),
        ([[0, 1], [1, 2]], [1, 3], {}, "class indices"),
        ([[0, 1, 1], [0, 2, 1]], [1, 2, 2], {}, "class indices"),
        ([[0, 1], [1, -1]], [0, 1], {}, "-1 marks"),
        ([["A", "B"]], ["a", "b"], {}, "same labels"),
        ([[0.2, 1.0]], [0, 1], {}, "not probabilities"),
        ([np.linspace(0, 1, 2000)], [0, 1] * 1000, {}, "limit of 1,000 classes"),
        ([[0, 2]], ["a", "b"], {"classes": ["a", "b"]}, "index into classes"),
        ([[0, np.nan]], [0, 1], {}, "votes holds NaN"),
        ([["a", "b"]], ["a", None], {}, "none missing"),
        ([["a", "b"]], ["a", np.nan], {}, "none missing"),
        ([["a", "b"]], pd.array(["a", None], "string"), {}, "none missing"),
        ([[0, 1]] * 3, [0, 1, 1], {}, "transpose"),
        ([0, 1], [0, 1], {}, "shape"),
        ([[0, 1], [0]], [0, 1], {}, "differ in length"),
        ([[0, 1]], [0, 1], {"inbag": [[0]]}, "shape of votes"),
        ([[0, 1]], [0, 1], {"inbag": [[1, 1]]}, "no row is out"),
        (np.zeros((20_001, 1)), [0], {}, "limited to 20,000"),
    ],
)
@pytest.mark.parametrize("function", [an.diagnose, an.error_curve])
def test_bad_input(function, votes, y, options, message):
    with pytest.raises(ValueError, match=message):
        function(votes, y, **options)
