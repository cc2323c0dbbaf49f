"""Tell a regressor's outputs from class labels, so that they are never counted as votes."""

from typing import Any

import numpy as np

LABELS_ONLY = (
    "Votes must be class labels, not probabilities or regression values, which "
    "bias_variance(loss='squared') takes"
)

_CURE = f"{LABELS_ONLY}. If they are labels, pass votes and y as integers or text"
_MOST_FRACTIONAL_LABELS = 10
_SHUFFLES, _LUCKY_SHUFFLES = 1000, 5


class RegressionValues(np.ndarray):
    """A regressor's outputs, marked because whole ones can look just like labels."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        # What is computed from the values is plain again.
        return array[()] if return_scalar else np.asarray(array)


def refuse_marked(votes: Any) -> None:
    """Refuse `RegressionValues`, or a list of them, unless they were cast to labels."""
    for part in votes if isinstance(votes, list | tuple) else [votes]:
        if isinstance(part, RegressionValues) and part.dtype.kind == "f":
            raise ValueError(f"these are the outputs of a regressor. {LABELS_ONLY}")


def refuse_fractional(labels: np.ndarray, known: np.ndarray) -> None:
    """Fractions pass as labels only if they are few and y, whose labels are `known`, has each."""
    if labels.dtype.kind != "f":
        return
    fractional = labels[labels != np.floor(labels)]
    many = len(labels) > _MOST_FRACTIONAL_LABELS
    if (suspects := fractional if many else np.setdiff1d(fractional, known)).size:
        raise ValueError(
            f"votes and y hold {len(labels):,} different values, such as {suspects[0]:g}. {_CURE}"
        )


def refuse_near_misses(counts: np.ndarray, truth: np.ndarray) -> None:
    """Refuse (K, rows) counts whose wrong votes land next to the truth, as a regressor's do.

    The order of class labels means nothing, so shuffling them brings the misses nearer about as
    often as not. Five labels or fewer have too few orders to tell.
    """
    K = len(counts)
    confusion = np.array([np.bincount(truth, votes, minlength=K) for votes in counts])
    voted, true = np.nonzero(confusion)
    sizes, rng, lucky = confusion[voted, true], np.random.default_rng(0), 0
    distance = sizes @ np.abs(voted - true)
    for _ in range(_SHUFFLES):
        place = rng.permutation(K)
        lucky += sizes @ np.abs(place[voted] - place[true]) <= distance
        if lucky > _LUCKY_SHUFFLES:
            return
    raise ValueError(
        f"votes are floats with {K:,} different values, and the wrong ones lie close to y. {_CURE}"
    )
