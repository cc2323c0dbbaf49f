"""Learners that give scikit-learn's meaning where it differs from the core's."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxens.core.protocol import Model, Task
from jaxens.ensembles.base import Wrapper


class Balanced(Wrapper):
    """Gives each class the same total weight in one member's sample."""

    def fit(self, key: Array, features: Any, y: Array, weights: Array, task: Task) -> Model:
        """Fit the member on weights divided by their class's total."""
        totals = task.total(jnp.zeros(task.n_outputs, weights.dtype).at[y].add(weights))
        return self.learner.fit(key, features, y, weights / jnp.maximum(totals[y], 1), task)


class Normalised(Wrapper):
    """Fits a member on weights that sum to 1, as scikit-learn's AdaBoost does."""

    ignores_weight_scale = True

    def fit(self, key: Array, features: Any, y: Array, weights: Array, task: Task) -> Model:
        """Fit the member on shares of the total weight."""
        return self.learner.fit(key, features, y, weights / task.total(weights.sum()), task)
