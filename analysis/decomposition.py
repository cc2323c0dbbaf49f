"""Bias, variance and diversity, from ensembles refitted on different training sets."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from analysis import _arguments as arguments
from analysis import _regression
from analysis._report import table
from analysis._votes import Votes, as_array


@dataclass(frozen=True)
class Decomposition:
    """An ensemble's expected loss, split so that `loss = bias + variance - diversity`.

    Attributes:
        loss: The ensemble's loss, averaged over refits and rows.
        bias: The loss of each member's central prediction, averaged. It includes the noise in y.
        variance: What members lose by straying from their centres from one refit to the next.
        diversity: What combining the members wins back.
    """

    loss: float
    bias: float
    variance: float
    diversity: float

    def __str__(self) -> str:
        terms = {
            "  bias and noise": self.bias,
            "+ variance": self.variance,
            "- diversity": self.diversity,
            "= ensemble loss": self.loss,
        }
        return table([(name, f"{value:.4g}") for name, value in terms.items()])


def bias_variance(
    predictions: ArrayLike,
    y: ArrayLike,
    *,
    loss: Literal["squared", "zero_one"],
    weights: ArrayLike | None = None,
    classes: ArrayLike | None = None,
) -> Decomposition:
    """Split an ensemble's loss into bias, variance and diversity (Wood and others, 2023).

    Args:
        predictions: (D, T, n) predictions of the T members of D refitted ensembles on the same
            test rows, or (D, n) for a single model.
        y: (n,) true values or labels.
        loss: With `"squared"`, centres and ensembles are means. With `"zero_one"` they are modes,
            with ties drawn at random, and variance and diversity are effects that can be negative.
        weights: (n,) row weights. A row of weight 0 is ignored, whatever it holds.
        classes: If the predictions are class indices, the label of each index.

    Examples:
        >>> bias_variance([[[1.0], [3.0]], [[3.0], [1.0]]], [1.0], loss="squared")
        Decomposition(loss=1.0, bias=1.0, variance=1.0, diversity=1.0)
    """
    if loss not in ("squared", "zero_one"):
        raise ValueError(f"loss must be 'squared' or 'zero_one', got {loss!r}")
    stack, truth = as_array("predictions", predictions), as_array("y", y)
    truth = truth[:, 0] if truth.shape[1:] == (1,) else truth
    if stack.ndim not in (2, 3) or stack.shape[-1:] != truth.shape or not stack.size:
        raise ValueError(
            "predictions must have shape (refits, members, rows) or (refits, rows), and y (rows,), "
            f"got {stack.shape} and {truth.shape}"
        )
    if len(stack) < 2:
        raise ValueError("predictions must come from at least 2 refits, or no variance can show")
    stack = stack.reshape(len(stack), -1, len(truth))
    row_weights = arguments.weights_for(weights, len(truth), "row")
    if loss == "zero_one":
        _regression.refuse_marked(predictions)
        return _zero_one(stack, truth, row_weights, classes)
    if classes is not None:
        raise ValueError("classes applies only to loss='zero_one'")
    return _squared(stack, truth, row_weights)


def _squared(stack: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Decomposition:
    live = weights > 0
    misses = arguments.finite("predictions", stack[..., live]) - arguments.finite("y", y[live])
    terms = misses.mean(axis=1) ** 2, misses.mean(axis=0) ** 2, misses.var(0), misses.var(1)
    shares = weights[live] / weights.max()
    return Decomposition(*(float(np.average(t.mean(axis=0), weights=shares)) for t in terms))


def _zero_one(
    stack: np.ndarray, y: np.ndarray, weights: np.ndarray, classes: ArrayLike | None
) -> Decomposition:
    def error_of_mode(votes: np.ndarray) -> float:
        tally = Votes(votes, y, None, weights, classes).tally(check_labels=False)
        return float(tally.weights @ tally.row_errors())

    everyone = Votes(stack.reshape(-1, len(y)), y, None, weights, classes).tally()
    member = float(everyone.weights @ (1 - everyone.right / everyone.voters))
    ensemble = float(np.mean([error_of_mode(refit) for refit in stack]))
    bias = float(np.mean([error_of_mode(refits) for refits in stack.swapaxes(0, 1)]))
    return Decomposition(ensemble, bias, variance=member - bias, diversity=member - ensemble)
