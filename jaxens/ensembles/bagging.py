"""Bagging: any learner, fitted on resampled rows."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxens.core import hashing, settings
from jaxens.core.arrays import iota, total
from jaxens.core.protocol import Learner, Model, Task
from jaxens.core.records import Record, static
from jaxens.core.status import Fault, either, first_fault
from jaxens.ensembles import fingerprints, sampling, stacks
from jaxens.ensembles.stacks import Ensemble, OnColumns
from jaxens.ensembles.wrapper import MAX_MEMBERS, Wrapper
from jaxens.run import blocks, sharding, threads
from jaxens.run.progress import Progress
from jaxens.run.sharding import WHOLE, MeshTask


class Bags(Record):
    """What regenerates every member's sample of the training rows.

    Attributes:
        key: Two uint32 words from the fit's key.
        weights: The fit's row weights, perhaps followed by zeros.
        max_samples: A count or a share of the rows.
        with_replacement: Whether a row can be drawn again.
        weighted_subsets: Whether the weights set the odds even without replacement.
        fingerprint: Two uint32 words that stand for X and y. A file of format 1 has none.
    """

    key: Array
    weights: Array
    max_samples: int | float = static()
    with_replacement: bool = static()
    weighted_subsets: bool = static(default=False)
    fingerprint: Array | None = None

    def urn(self, task: Task) -> sampling.Urn:
        """Prepare the draws of all members."""
        return sampling.fill_urn(self.weights, self.max_samples, task)

    def keys(self, index: Array) -> Array:
        """Return a member's keys: for its rows, its columns and its fit."""
        key = jax.random.wrap_key_data(self.key, impl="threefry2x32")
        return jax.vmap(jax.random.fold_in, (None, 0))(key, 3 * index + iota(3))

    def counts(self, index: Array, urn: sampling.Urn, task: Task) -> Array:
        """Return how often each row is in a member's bag."""
        if self.with_replacement:
            return sampling.bootstrap_counts(self.keys(index)[0], urn)
        if self.max_samples == 1 and isinstance(self.max_samples, float):
            return urn.live.astype(jnp.int32)
        odds = self.weights if self.weighted_subsets else None
        return sampling.subsample(self.keys(index)[0], urn, odds, task).astype(jnp.int32)


class BaggingModel(Ensemble):
    """Members whose outputs are averaged.

    Attributes:
        bags: What regenerates the members' samples, or None for a converted model.
        vote: "soft" to average probabilities, or "hard" to count votes.
    """

    bags: Bags | None = None
    vote: str = static(default="soft")

    def outputs(self, X: Array) -> Array:
        """Return the mean of the members' ballots."""
        if self.vote == "soft" and stacks.outputs_shape(self.members, X).shape[1] == 1:
            return stacks.average(self.members, X, self.n_members)
        equal_say = jnp.ones(self.n_members, jnp.float32)
        return stacks.tally(self.members, X, equal_say, self.vote == "hard") / self.n_members

    def importances(self) -> Array:
        """Return the mean of the members' importances."""
        return jax.vmap(lambda member: member.importances())(self.members).mean(axis=0)

    def describe(self, names: Sequence[str]) -> str:
        """Describe every member."""
        heading = f"bagging of {self.n_members} members, {self.vote} vote"
        return self.list_members(heading, names, [""] * self.n_members)

    def for_prediction(self) -> Self:
        """Drop the bags too."""
        return self.replace(signature=None, bags=None)


class Bagging(Wrapper):
    """A bagged learner: see `bagging`."""

    n_members: int = static()
    max_samples: int | float = static()
    with_replacement: bool = static()
    max_features: settings.Amount = static()
    vote: str = static()

    @property
    def weights_are_odds(self) -> bool:
        """Whether the row weights set the odds of a draw, and so do not pass to the member."""
        return self.with_replacement

    @property
    def ignores_weight_scale(self) -> bool:
        """Whether the weights only set the odds of a draw, or the member ignores their scale."""
        return self.weights_are_odds or self.learner.ignores_weight_scale

    def faults(self, n_rows: Array) -> dict[Fault, Array]:
        """Flag a sample that is larger than the table it must be drawn from."""
        found = self.learner.faults(n_rows)
        if self.with_replacement or isinstance(self.max_samples, float):
            return found
        return either(found, {Fault.TOO_FEW_ROWS: self.max_samples > n_rows})

    def prepare(self, X: Array, weights: Array, task: Task) -> tuple[Array, Any]:
        """Hash each row too, so that the bags can recognise their table."""
        return fingerprints.hash_rows(X), super().prepare(X, weights, task)

    def take_columns(self, features: Any, columns: Array) -> tuple[Array, Any]:
        """Pick columns of the members' features."""
        return features[0], super().take_columns(features[1], columns)

    def block_size(self, n_rows: int, task: Task, n_workers: int = 1) -> int:
        """Return how many members a device, or each of its threads, fits together."""
        n_drawn = settings.feature_count(self.max_features, task.n_features)
        copies = 0 if n_drawn == task.n_features else 2 * n_drawn * n_rows
        member_bytes = self.learner.working_bytes(n_rows, task.replace(n_features=n_drawn)) + copies
        share = -(-self.n_members // sharding.n_groups(task))
        return blocks.block_size(share, member_bytes, n_workers)

    def fit(self, key: Array, features: Any, y: Array, weights: Array, task: Task) -> BaggingModel:
        """Fit the members in a compiled loop over blocks."""
        row_hashes, features = features
        bags, urn = _open_bags(self, key, row_hashes, y, weights, task)
        fit_block = functools.partial(_fit_block, self, bags, urn, features, y, task)
        own = sharding.own_share(self.n_members, task.member_axis)
        members = blocks.map_blocks(fit_block, own, self.block_size(len(y), task))
        members = sharding.gather(members, task.member_axis, self.n_members)
        bags = bags.replace(weights=sharding.gather(bags.weights, task.row_axis))
        return BaggingModel(members, bags, self.vote)

    def fit_plain(
        self, key: Array, features: Any, y: Array, weights: Array, task: Task, progress: Progress
    ) -> BaggingModel:
        """Fit blocks of members on all cores, compacting each as it is finished."""
        row_hashes, features = features
        bags, urn = _open_bags(self, key, row_hashes, y, weights, task)
        # The block's program does not depend on the number of members, so it is not told.
        fit_block = functools.partial(
            _fit_block, self.replace(n_members=0), bags, urn, features, y, task
        )
        block = self.block_size(len(y), task, threads.thread_count())
        members = self._collect(fit_block, block, threads.map_threads, progress)
        return BaggingModel(members, bags, self.vote)

    def fit_on_mesh(
        self, key: Array, stowed: tuple[Any, Array, Array], task: MeshTask, progress: Progress
    ) -> BaggingModel:
        """Do as `fit_plain` does, given the features, targets and weights on each device."""
        (row_hashes, features), y, weights = stowed
        bagging, by_row, by_member = self.replace(n_members=0), task.by_row, task.by_member
        settled, table = (bagging, task, key), (row_hashes, y, weights)
        opened = sharding.run(_open_own_bags, task.mesh, (WHOLE, by_row), by_row, settled, table)
        fit_block = functools.partial(
            sharding.run,
            _fit_own_block,
            task.mesh,
            (WHOLE, by_row, by_member),
            by_member,
            (bagging, task),
            (*opened, features, y),
        )
        block = self.block_size(y.shape[1], task) * sharding.n_groups(task)
        # One block at a time, as all processes must start their programs in the same order.
        members = self._collect(lambda i: sharding.to_host(fit_block(i)), block, map, progress)
        bags = sharding.to_host(opened[0])
        bags = jax.tree.map(lambda copies: copies[0], bags).replace(weights=bags.weights.ravel())
        return BaggingModel(members, jax.device_put(bags), self.vote)

    def _collect(
        self, fit_block: Any, block: int, each: Callable[..., Iterable[Any]], progress: Progress
    ) -> Model:
        """Fit every block through a kind of `map`, and stack the compacted members."""
        indices = [np.arange(t, t + block, dtype=np.int32) for t in range(0, self.n_members, block)]
        blocks: list[Model] = []
        with progress.bar(self.n_members, "member") as bar:
            for finished in each(lambda i: stacks.to_host(fit_block(i)), indices):
                bar.update(min(block, self.n_members - block * len(blocks)))
                blocks.append(finished)
        return stacks.join(blocks, self.n_members)


@jax.jit
def _open_bags(
    bagging: Bagging, key: Array, row_hashes: Array, y: Array, weights: Array, task: Task
) -> tuple[Bags, sampling.Urn]:
    words = hashing.seeds(key, 2)
    bags = Bags(
        words,
        weights,
        bagging.max_samples,
        bagging.with_replacement,
        weighted_subsets=bagging.weights_are_odds and not bagging.with_replacement,
        fingerprint=fingerprints.of_table(row_hashes, y, weights > 0, task),
    )
    return bags, bags.urn(task)


@jax.jit
def _fit_block(
    bagging: Bagging,
    bags: Bags,
    urn: sampling.Urn,
    features: Any,
    y: Array,
    task: Task,
    indices: Array,
) -> Model:
    learner = bagging.learner
    task = task.replace(member_axis=None)  # The outermost bagging takes that axis.
    n_drawn = settings.feature_count(bagging.max_features, task.n_features)

    def fit_member(index: Array) -> Model:
        counts = bags.counts(index, urn, task)
        weights = counts if bagging.weights_are_odds else jnp.where(counts > 0, bags.weights, 0)
        model = fit_on_columns(index, weights)
        # Only now is it known how many rows the member has.
        found = learner.faults(task.total(total(counts > 0)))
        return model.replace(status=first_fault(found)) if Fault.TOO_FEW_ROWS in found else model

    def fit_on_columns(index: Array, weights: Array) -> Model:
        _, column_key, fit_key = bags.keys(index)
        if n_drawn == task.n_features:
            return learner.fit(fit_key, features, y, weights, task)
        columns = sampling.draw_columns(column_key, task.n_features, n_drawn)
        own = learner.take_columns(features, columns)
        model = learner.fit(fit_key, own, y, weights, task.replace(n_features=n_drawn))
        return OnColumns(model, columns, jnp.zeros(task.n_features, bool).at[columns].set(True))

    return jax.vmap(fit_member)(indices)


def _open_own_bags(settled: tuple[Bagging, Task, Array], stowed: Any) -> Any:
    bagging, task, key = settled
    return sharding.stow(_open_bags(bagging, key, *sharding.unstow(stowed), task))


def _fit_own_block(settled: tuple[Bagging, Task], stowed: Any, indices: Array) -> Model:
    bagging, task = settled
    return _fit_block(bagging, *sharding.unstow(stowed), task, indices)


def bagging(
    learner: Learner,
    n_members: int = 100,
    *,
    max_samples: int | float = 1.0,
    replace: bool = True,
    max_features: settings.Amount = None,
    vote: str = "soft",
) -> Bagging:
    """Any learner, fitted on bootstrap samples.

    Args:
        learner: The recipe for each member.
        n_members: How many members to fit.
        max_samples: The draws for each member: a count, or a share of the rows of positive weight.
        replace: Whether to draw with replacement, with the row weights as the odds. Without it,
            draws are uniform and the weights pass to the member.
        max_features: How many columns each member sees: a count, a share, "sqrt", "log2" or None.
        vote: "soft" averages probabilities. "hard" counts votes, and gives their shares.
    """
    bagged = Bagging(
        learner,
        n_members=settings.whole("n_members", n_members, most=MAX_MEMBERS),
        max_samples=settings.count_or_share("max_samples", max_samples),
        with_replacement=settings.one_of("replace", replace, True, False),
        max_features=settings.feature_amount(max_features),
        vote=settings.one_of("vote", vote, "soft", "hard"),
    )
    if bagged.regression and vote == "hard":
        raise ValueError("a hard vote needs classes; use vote='soft' for regression")
    return bagged
