"""The cases on which the `analysis` package is timed."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import stats

import analysis

Case = tuple[str, Callable[[], object]]


def simulated_votes(
    rng: np.random.Generator, members: int, rows: int, n_classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Members that err 20% of the time, mostly on the same rows, and pick any wrong class."""
    y, difficulty = rng.integers(n_classes, size=rows), rng.beta(0.5, 2, size=rows)
    votes = np.empty((members, rows), np.int32)
    for member in votes:
        miss = (rng.random(rows) < difficulty) * rng.integers(1, n_classes, size=rows)
        member[:] = (y + miss) % n_classes
    return votes, y


def calculators(rng: np.random.Generator) -> Iterator[Case]:
    rates, unequal = rng.uniform(0.3, 0.68, 1_000_001), analysis.unequal_ensemble_error
    few = rates[:10_001]
    yield "scipy.stats.poisson_binom.sf, 10,001 voters", partial(stats.poisson_binom.sf, 5000, few)
    yield "unequal_ensemble_error, 10,001 voters", partial(unequal, few)
    yield "unequal_ensemble_error, 1,000,001 voters", partial(unequal, rates)
    yield "the same, 40 real weights", partial(unequal, rates[:40], weights=rng.random(40))
    plurality = partial(analysis.plurality_error, 1001, [0.19] + [0.09] * 9)
    yield "plurality_error, 1,001 voters, 10 classes", plurality
    command = [sys.executable, "-m", "analysis", "error", "--members", "15", "--rate", "0.25"]
    run = partial(subprocess.run, command, check=True, capture_output=True)
    yield "the command, start to finish", run


def diagnoses(rng: np.random.Generator) -> Iterator[Case]:
    inbag = rng.poisson(1, size=(500, 100_000)).astype(np.int32)
    for n_classes in (2, 10):
        data = simulated_votes(rng, *inbag.shape, n_classes)
        name = f"500 x 100,000, {n_classes} classes"
        yield f"diagnose, {name}", partial(analysis.diagnose, *data)
        yield f"diagnose, {name}, out of bag", partial(analysis.diagnose, *data, inbag=inbag)
    yield f"oob_bound, {name}", partial(analysis.oob_bound, *data, inbag)
