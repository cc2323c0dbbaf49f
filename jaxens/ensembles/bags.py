"""The bags of a bagged model, held as what regenerates them."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxens.core.arrays import iota
from jaxens.core.protocol import Task
from jaxens.core.records import Record, spare, static
from jaxens.ensembles import fingerprints, sampling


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
    weights: Array = spare()
    max_samples: int | float = static()
    with_replacement: bool = static()
    weighted_subsets: bool = static(default=False)
    fingerprint: Array | None = None

    def sampler(self, task: Task) -> sampling.Sampler:
        """Prepare the draws of all members."""
        return sampling.build_sampler(self.weights, self.max_samples, task)

    def keys(self, index: Array) -> Array:
        """Return a member's keys: for its rows, its columns and its fit."""
        key = jax.random.wrap_key_data(self.key, impl="threefry2x32")
        return jax.vmap(jax.random.fold_in, (None, 0))(key, 3 * index + iota(3))

    def counts(self, index: Array, sampler: sampling.Sampler, task: Task) -> Array:
        """Return how often each row is in a member's bag."""
        if self.with_replacement:
            return sampling.bootstrap_counts(self.keys(index)[0], sampler)
        if self.max_samples == 1 and isinstance(self.max_samples, float):
            return sampler.live.astype(jnp.int32)
        odds = self.weights if self.weighted_subsets else None
        return sampling.subsample(self.keys(index)[0], sampler, odds, task).astype(jnp.int32)

    def matches(self, part: int, row_hashes: Array, live: Array, task: Task) -> Array:
        """Tell whether X or y is the one that the bags were drawn from."""
        if self.fingerprint is None:
            return jnp.bool(True)
        return fingerprints.combine(row_hashes, live, task) == self.fingerprint[part]
