"""A member that sees only some of the columns."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxens.core.protocol import Model


class OnColumns(Model):
    """A model that was fitted on some of the columns, applied to all of them."""

    model: Model
    columns: Array  # their indices
    uses: Array  # (p,) whether each column is one of them

    def outputs(self, X: Array) -> Array:
        wide = self._widened()
        return self.model.outputs(X[:, self.columns]) if wide is None else wide.outputs(X)

    def labels(self, X: Array) -> Array:
        wide = self._widened()
        return super().labels(X) if wide is None else wide.labels(X)

    def tally(self, X: Array, weights: Array, hard: bool) -> Array | None:
        wide = jax.vmap(OnColumns._widened)(self)
        return None if wide is None else wide.tally(X, weights, hard)

    def average(self, X: Array) -> Array | None:
        wide = jax.vmap(OnColumns._widened)(self)
        return None if wide is None else wide.average(X)

    def _widened(self) -> Model | None:
        return self.model.on_columns(self.columns, len(self.uses))

    def importances(self) -> Array:
        """Return the model's importances, with zeros for the other columns."""
        own = self.model.importances()
        return jnp.zeros(self.uses.shape, own.dtype).at[self.columns].set(own)

    def describe(self, names: Sequence[str]) -> str:
        return self.model.describe([names[column] for column in np.asarray(self.columns)])

    def compact(self) -> "OnColumns":
        return self.replace(model=self.model.compact())

    def caveat(self) -> str | None:
        return self.model.caveat()
