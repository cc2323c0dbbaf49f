"""The well-known forests, as combinations of `bagging` and `tree`."""

from typing import Any

from jaxens.ensembles.bagging import Bagging, bagging
from jaxens.trees.learner import stump, tree


def random_forest(n_trees: int = 100, **options: Any) -> Bagging:
    """Breiman's forest: bagged trees that draw columns anew at each node.

    Args:
        n_trees: How many trees to grow.
        **options: Those of `tree`, and `max_samples`, `replace` and `vote` of `bagging`.
            `max_features` is the tree's: "sqrt" by default, and a third in regression.
    """
    sampling = _take(options, "max_samples", "replace", "vote")
    options.setdefault("max_features", 1 / 3 if options.get("task") == "regression" else "sqrt")
    return bagging(tree(**options), n_trees, **sampling)


def extra_trees(n_trees: int = 100, **options: Any) -> Bagging:
    """A `random_forest`, with the same options, that has random thresholds and no bootstrap."""
    return random_forest(n_trees, **{"replace": False, "random_thresholds": True} | options)


def stump_forest(n_trees: int = 100, **options: Any) -> Bagging:
    """The textbook forest: bagged stumps that each see a few columns, and a hard vote.

    Args:
        n_trees: How many stumps to fit.
        **options: Those of `bagging` and `stump`. `max_features` is each member's: "sqrt" by
            default.
    """
    vote = "soft" if options.get("task") == "regression" else "hard"
    sampling = _take(options, "max_samples", "replace", "vote", "max_features")
    sampling = {"max_features": "sqrt", "vote": vote} | sampling
    return bagging(stump(**options), n_trees, **sampling)


def _take(options: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: options.pop(name) for name in names if name in options}
