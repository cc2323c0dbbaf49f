import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification
from sklearn.ensemble import BaggingClassifier, GradientBoostingClassifier, RandomForestClassifier

import analysis as an

X, CODES = make_classification(300, 6, random_state=0)
X, Y = pd.DataFrame(X, columns=list("abcdef")), np.array(["ham", "spam"])[CODES]


@pytest.mark.parametrize("weights", [None, 1 + np.arange(300) % 3 / 4])
def test_a_forest_s_out_of_bag_shares_are_reproduced(weights):
    forest = RandomForestClassifier(41, oob_score=True, random_state=0).fit(X, Y, weights)
    votes, inbag = an.votes_from_sklearn(forest, X), an.inbag_from_sklearn(forest, 300)
    shares = ((votes == "spam") & (inbag == 0)).sum(axis=0) / (inbag == 0).sum(axis=0)
    np.testing.assert_allclose(shares, forest.oob_decision_function_[:, 1])
    assert an.check_bootstrap(inbag, weights=weights).p_value > 0.001
    errors = np.heaviside(np.where(Y == "spam", 0.5 - shares, shares - 0.5), 0.5)
    report = an.diagnose(votes, Y, inbag=inbag, weights=weights)
    assert report.observed_error == pytest.approx(np.average(errors, weights=weights))


def test_bagged_members_get_their_own_columns():
    bagging = BaggingClassifier(n_estimators=9, max_features=3, random_state=0).fit(X, Y)
    votes = an.votes_from_sklearn(bagging, X)
    np.testing.assert_allclose((votes == "spam").mean(axis=0), bagging.predict_proba(X)[:, 1])


def test_bad_input():
    forest = RandomForestClassifier(2, random_state=0).fit(X, Y)
    with pytest.raises(ValueError, match="in that order"):
        an.votes_from_sklearn(forest, X[list("fedcba")])
    with pytest.raises(ValueError, match=r"shape \(rows, 6\)"):
        an.votes_from_sklearn(forest, np.zeros((3, 7)))
    with pytest.raises(ValueError, match="number of rows"):
        an.inbag_from_sklearn(forest, 400)
    for other in (RandomForestClassifier(), GradientBoostingClassifier(n_estimators=1).fit(X, Y)):
        with pytest.raises(ValueError, match="expected a fitted"):
            an.votes_from_sklearn(other, X)
