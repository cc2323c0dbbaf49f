"""Exact probabilities for voting ensembles, and diagnosis of real ones from their votes."""

from analysis import plot
from analysis.bootstrap import (
    BootstrapCheck,
    check_bootstrap,
    distinct_rows_moments,
    distinct_rows_pmf,
    exclusion_probability,
    oob_members_needed,
)
from analysis.bounds import adaboost_bound, holdout_bound, oob_bound
from analysis.curve import error_curve
from analysis.decomposition import Decomposition, bias_variance
from analysis.diagnosis import Diagnosis, diagnose
from analysis.from_sklearn import inbag_from_sklearn, votes_from_sklearn
from analysis.plurality import plurality_error
from analysis.unequal import Bracket, NotExactError, unequal_ensemble_error, unequal_error_bracket
from analysis.voting import (
    ensemble_error,
    error_floor,
    members_needed,
    variance_of_mean,
    wrong_votes_pmf,
)

__all__ = [
    "BootstrapCheck",
    "Bracket",
    "Decomposition",
    "Diagnosis",
    "NotExactError",
    "adaboost_bound",
    "bias_variance",
    "check_bootstrap",
    "diagnose",
    "distinct_rows_moments",
    "distinct_rows_pmf",
    "ensemble_error",
    "error_curve",
    "error_floor",
    "exclusion_probability",
    "holdout_bound",
    "inbag_from_sklearn",
    "members_needed",
    "oob_bound",
    "oob_members_needed",
    "plot",
    "plurality_error",
    "unequal_ensemble_error",
    "unequal_error_bracket",
    "variance_of_mean",
    "votes_from_sklearn",
    "wrong_votes_pmf",
]
