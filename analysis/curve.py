"""The expected error at each ensemble size, measured from one fitted ensemble."""

import numpy as np
from numpy.typing import ArrayLike

from analysis import _arguments as arguments
from analysis._arguments import Floats
from analysis._tails import losing_share
from analysis._votes import Tally, Votes

MAX_MEMBERS = 20_000

_COVERAGE = 0.95  # an out-of-bag curve ends where fewer rows than this have enough voters
_SIMULATED_ORDERS = 100_000  # over all rows; each row gets at least one
_SIMULATED_VOTES = 2 * 10**7
_BLOCK_ROWS = 8192


def error_curve(
    votes: ArrayLike,
    y: ArrayLike,
    *,
    inbag: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    seed: int = 0,
) -> Floats:
    """The expected error of a hard vote among t members picked at random, for t = 1, 2, ...

    Ties are drawn at random. With two classes this is the exact mean over all subsets of members.
    With more, rows whose wrong votes go to several classes are averaged over random subsets.

    Args:
        votes: (T, n) labels predicted by each of up to 20,000 members.
        y: (n,) true labels.
        inbag: (T, n) draw counts, if these are the training rows. Only out-of-bag votes then
            count, and each size uses the rows that have that many.
        weights: (n,) row weights. A row of weight 0 is ignored, whatever it holds.
        classes: If the votes are class indices, the label of each index.
        seed: Fixes the random subsets.

    Returns:
        An array whose entry t - 1 is for t members. It has T entries, or out of bag as many as
        95% of the rows have voters, which is about 0.3 T.

    Examples:
        >>> error_curve([["a", "b"], ["a", "a"], ["b", "b"]], ["a", "b"]).round(3)
        array([0.333, 0.333, 0.   ])
    """
    return measure_curve(checked_tally(Votes(votes, y, inbag, weights, classes)), seed)


def checked_tally(votes: Votes) -> Tally:
    """The tally of an ensemble small enough for its curve, which takes time T^2."""
    arguments.count("the number of members", len(votes.matrix), most=MAX_MEMBERS)
    return votes.tally()


def measure_curve(tally: Tally, seed: int) -> Floats:
    """`error_curve` from counted votes."""
    voters, right, weights = tally.voters, tally.right, tally.weights
    scattered = np.count_nonzero(tally.counts, axis=1) - (right > 0) > 1
    lost = _two_sided_losses(voters[~scattered], (voters - right)[~scattered], weights[~scattered])
    lost = np.pad(lost, (0, voters.max() - len(lost)))
    if scattered.any():
        rest = Tally(tally.counts[scattered], tally.truth[scattered], weights[scattered])
        lost[: rest.voters.max()] += _simulated_losses(rest, np.random.default_rng(seed))
    reaching = np.cumsum(np.bincount(voters, weights)[:0:-1])[::-1]
    return np.minimum(lost / reaching, 1)[reaching >= _COVERAGE]


def _two_sided_losses(voters: np.ndarray, wrong: np.ndarray, weights: Floats) -> Floats:
    """The weight of rows lost at each size, where a row's wrong votes all go to one class.

    Dropping one voter at random at a time gives every hypergeometric law in a single pass.
    """
    largest = voters.max(initial=0)
    lost, mass, k = np.zeros(largest), np.zeros(largest + 1), np.arange(largest + 1)
    sizes = set(np.unique(voters).tolist())
    for t in range(largest, 0, -1):
        if t in sizes:
            mass += np.bincount(wrong[voters == t], weights[voters == t], minlength=t + 1)
        lost[t - 1] = mass @ losing_share(t, 0.5)
        mass = (mass[:-1] * k[t:0:-1] + mass[1:] * k[1 : t + 1]) / t
    return lost


def _simulated_losses(tally: Tally, rng: np.random.Generator) -> Floats:
    """The weight of rows lost at each size, as their votes arrive in random orders."""
    voters, final = tally.voters, tally.row_errors()
    orders = min(_SIMULATED_ORDERS // len(voters), _SIMULATED_VOTES // voters.sum())
    orders = max(orders, 1)
    lost = np.zeros(voters.max())
    for size in np.unique(voters):
        group = np.flatnonzero(voters == size)
        lost[size - 1] += tally.weights[group] @ final[group]
        repeated = np.repeat(group, orders)
        for rows in np.array_split(repeated, -(-len(repeated) // _BLOCK_ROWS)):
            block = Tally(tally.counts[rows], tally.truth[rows], tally.weights[rows] / orders)
            lost[: size - 1] += _count_in_random_order(block, rng)
    return lost


def _count_in_random_order(block: Tally, rng: np.random.Generator) -> list[float]:
    """The weight of rows lost after each vote but the last, for rows with equally many votes."""
    n, K = block.counts.shape
    ballots = np.repeat(np.tile(np.arange(K, dtype=np.uint32), n), block.counts.ravel())
    # Sorting on random high bits shuffles several times faster than `rng.permuted`.
    class_bits = np.uint32(2 ** (K - 1).bit_length() - 1)
    ballots |= rng.integers(2**32, size=len(ballots), dtype=np.uint32) & ~class_bits
    ballots = np.sort(ballots.reshape(n, -1), axis=1) & class_bits
    # Each class starts with a random fraction of a vote, which settles ties.
    scores, starts = rng.random(n * K), np.arange(n) * K
    own, best, lost = starts + block.truth, np.zeros(n), []
    for ballot in np.ascontiguousarray(ballots.T[:-1], dtype=np.uint16):
        cells = starts + ballot
        scores[cells] = score = scores[cells] + 1
        np.maximum(best, score, out=best)
        lost.append(block.weights @ (scores[own] < best))
    return lost
