"""Exact probabilities for voting ensembles, and diagnosis of real ones from their votes."""

from analysis.bootstrap import (
    BootstrapCheck,
    check_bootstrap,
    distinct_rows_moments,
    distinct_rows_pmf,
    exclusion_probability,
    oob_members_needed,
)
from analysis.voting import (
    ensemble_error,
    error_floor,
    members_needed,
    variance_of_mean,
    wrong_votes_pmf,
)

__all__ = [
    "BootstrapCheck",
    "check_bootstrap",
    "distinct_rows_moments",
    "distinct_rows_pmf",
    "ensemble_error",
    "error_floor",
    "exclusion_probability",
    "members_needed",
    "oob_members_needed",
    "variance_of_mean",
    "wrong_votes_pmf",
]
