"""AdaBoost (SAMME): any learner, refitted with more weight on the rows it got wrong."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxens.core import settings
from jaxens.core.arrays import barrier, iota
from jaxens.core.exact import segment_sums
from jaxens.core.protocol import Learner, Task
from jaxens.core.records import static
from jaxens.core.status import Fault, either, without_derivative
from jaxens.ensembles import stacks
from jaxens.ensembles.stacks import Ensemble
from jaxens.ensembles.wrapper import MAX_MEMBERS, Wrapper
from jaxens.run import tuning
from jaxens.run.progress import Progress
from jaxens.trees.learner import stump

ROUNDS_PER_CALL = 25
ENTRIES_PER_CALL = 2**27  # rounds times rows times columns: a fraction of a second for stumps


class AdaBoostModel(Ensemble):
    """Members with weighted votes.

    Attributes:
        vote_weights: (T,) each member's say. It is 0 for the rounds after boosting stopped, and
            NaN for a member that gave NaN.
        errors: (T,) each member's weighted training error; chance level where it has no say.
        class_shares: (K,) the answer if not even the first member beat chance.
    """

    vote_weights: Array
    errors: Array
    class_shares: Array

    def outputs(self, X: Array) -> Array:
        """Return the softmax of each class's summed vote weights."""
        scores = stacks.tally(self.members, X, self.vote_weights, hard=True)
        return jnp.where(self.vote_weights[0] == 0, self.class_shares[None], jax.nn.softmax(scores))

    def importances(self) -> Array:
        """Return the members' importances, weighted by their say."""
        each = jax.vmap(lambda member: member.importances())(self.members)
        whole, each = self.vote_weights.sum(), each.astype(self.vote_weights.dtype)
        return (self.vote_weights[:, None] * each).sum(axis=0) / jnp.where(whole > 0, whole, 1)

    def caveat(self) -> str | None:
        """Say if a member gave NaN, or else pass on the members' warning."""
        if np.isnan(np.asarray(self.vote_weights)).any():
            return "a member gave NaN for a training row, so AdaBoost predicts NaN; see its learner"
        return super().caveat()

    def describe(self, names: Sequence[str]) -> str:
        """Describe every member that has a say."""
        notes = [f", vote weight {say:.4g}" for say in np.asarray(self.vote_weights) if say > 0]
        return self.list_members(f"AdaBoost of {len(notes)} members", names, notes)


class _Boosting(NamedTuple):
    log_weights: Array  # the largest is 0; minus infinity for rows that are left out
    active: Array


class _Round(NamedTuple):
    member: Any
    vote_weight: Array
    error: Array

    def compact(self) -> "_Round":
        return self._replace(member=self.member.compact())

    def as_model(self, class_shares: Array) -> AdaBoostModel:
        return AdaBoostModel(self.member, self.vote_weight, self.error, class_shares)


class AdaBoost(Wrapper):
    """A boosted learner: see `adaboost`."""

    n_rounds: int = static()
    learning_rate: float | Array

    def faults(self, n_rows: Array) -> dict[Fault, Array]:
        """Flag a traced learning rate that is not positive."""
        bad = ~(jnp.isfinite(self.learning_rate) & (self.learning_rate > 0))
        return either(self.learner.faults(n_rows), {Fault.SETTING: bad})

    def vote_weight(self, log_odds: Array, perfect: Array) -> Array:
        """Return the say of a member that beats chance."""
        return jnp.asarray(self.learning_rate, log_odds.dtype) * log_odds

    def prepare(self, X: Array, weights: Array, task: Task) -> tuple[Array, Any]:
        """Keep X too, to see which rows each member gets wrong."""
        return X, super().prepare(X, weights, task)

    def take_columns(self, features: Any, columns: Array) -> tuple[Array, Any]:
        """Pick columns of X and of the members' features."""
        return features[0][:, columns], super().take_columns(features[1], columns)

    def fit(self, key: Array, features: Any, y: Array, weights: Array, task: Task) -> AdaBoostModel:
        """Boost in one compiled loop."""
        # On JAX 0.10.2, the gradient's sums over CPU devices can collide and abort the process.
        if task.row_axis and tuning.on_cpu() and jax.__version_info__ < (0, 12, 2):
            advice = "AdaBoost's gradient over the rows of a CPU mesh needs JAX 0.12.2 or later"
            weights = without_derivative(advice, weights, self)
        state, class_shares = _start(features[0], y, weights, task)
        _, rounds = _boost(self, key, features, y, weights, task, state, iota(self.n_rounds))
        return rounds.as_model(class_shares)

    def fit_plain(
        self, key: Array, features: Any, y: Array, weights: Array, task: Task, progress: Progress
    ) -> AdaBoostModel:
        """Boost a few rounds at a time, compacting them as they are finished."""
        state, class_shares = _start(features[0], y, weights, task)
        boost = functools.partial(_boost, self.replace(n_rounds=0), key, features, y, weights, task)
        most = min(ROUNDS_PER_CALL, max(1, ENTRIES_PER_CALL // features[0].size))
        block = -(-self.n_rounds // -(-self.n_rounds // most))
        blocks = []
        with progress.bar(self.n_rounds, "round") as bar:
            for first in range(0, self.n_rounds, block):
                state, rounds = boost(state, np.arange(first, first + block, dtype=np.int32))
                blocks.append(stacks.to_host(rounds))
                bar.update(min(block, self.n_rounds - first))
        return stacks.join(blocks, self.n_rounds).as_model(class_shares)


@jax.jit
def _start(X: Array, y: Array, weights: Array, task: Task) -> tuple[_Boosting, Array]:
    """Return the first round's state, and the weighted class frequencies."""
    live = weights > 0
    log_weights = jnp.where(live, jnp.log(jnp.where(live, weights, 1).astype(X.dtype)), -jnp.inf)
    log_weights -= task.largest(lax.stop_gradient(log_weights).max())
    by_class = segment_sums(jnp.exp(log_weights), y, task.n_outputs, task)
    return _Boosting(log_weights, jnp.bool(True)), by_class / by_class.sum()


@jax.jit
def _boost(
    boosting: AdaBoost,
    key: Array,
    features: Any,
    y: Array,
    weights: Array,
    task: Task,
    state: _Boosting,
    indices: Array,
) -> tuple[_Boosting, _Round]:
    X, prepared = features
    live, limits = weights > 0, jnp.finfo(X.dtype)
    whole_weight = task.total(weights.astype(X.dtype).sum())
    chance = 1 - 1 / task.n_outputs

    def one_round(state: _Boosting, index: Array) -> tuple[_Boosting, _Round]:
        relative = jnp.exp(state.log_weights)
        whole = task.total(relative.sum())
        # The total stays constant, so that a member's penalty keeps its meaning.
        row_weights = jnp.where(
            live, jnp.maximum(relative * (whole_weight / whole), limits.tiny), 0
        )
        member = boosting.learner.fit(
            jax.random.fold_in(key, index), prepared, y, row_weights, task
        )
        labels = member.labels(X)
        wrong = live & (labels != y)
        error = task.total(jnp.where(wrong, relative, 0).sum()) / whole
        # 0 if every row is right, 1 if one is wrong, and 2 if one has no label.
        worst = task.largest(jnp.where(wrong, 1 + (labels < 0).astype(jnp.int32), 0).max())
        perfect, failed = worst == 0, state.active & (worst == 2)
        used = state.active & ~failed & (perfect | (error < chance - 4 * limits.eps))
        floored = jnp.maximum(error, limits.eps)
        odds = jnp.log1p(-floored) - jnp.log(floored) + math.log(max(task.n_outputs - 1, 1))
        vote_weight = jnp.where(used, boosting.vote_weight(odds, perfect), 0)
        log_weights = barrier(state.log_weights + jnp.where(wrong, vote_weight, 0))
        log_weights -= barrier(task.largest(lax.stop_gradient(log_weights).max()))
        vote_weight = jnp.where(failed, jnp.nan, vote_weight)
        finished = _Round(member, vote_weight, jnp.where(used, error, chance))
        return _Boosting(log_weights, used & ~perfect), finished

    return lax.scan(one_round, state, indices)


def adaboost(
    learner: Learner | None = None, n_rounds: int = 50, *, learning_rate: float | Array = 1.0
) -> AdaBoost:
    """AdaBoost for two or more classes (SAMME).

    Boosting stops after a member that is perfect, or before one that is no better than chance.
    The remaining members have a vote weight of 0.

    Args:
        learner: The recipe for each member; `stump()` by default.
        n_rounds: The most members to fit.
        learning_rate: A factor on every vote weight.
    """
    boosted = AdaBoost(
        stump() if learner is None else learner,
        n_rounds=settings.whole("n_rounds", n_rounds, most=MAX_MEMBERS),
        learning_rate=settings.real("learning_rate", learning_rate, positive=True),
    )
    if boosted.regression:
        raise ValueError("adaboost is for classification; use bagging for regression")
    return boosted
