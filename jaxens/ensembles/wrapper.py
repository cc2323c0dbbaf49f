"""What an ensemble takes over from the learner inside it."""

from typing import Any

from jax import Array

from jaxens.core.protocol import Learner, Task

MAX_MEMBERS = 2**20


class Wrapper(Learner):
    """A learner that accepts whatever its members accept.

    Attributes:
        learner: The recipe for each member.
    """

    learner: Learner

    def __post_init__(self) -> None:
        if not isinstance(self.learner, Learner):
            raise TypeError(f"an ensemble takes a learner such as stump(), not {self.learner!r}")

    regression = property(lambda self: self.learner.regression)
    accepts_missing = property(lambda self: self.learner.accepts_missing)
    accepts_categorical = property(lambda self: self.learner.accepts_categorical)
    shards_rows = property(lambda self: self.learner.shards_rows)
    ignores_weight_scale = property(lambda self: self.learner.ignores_weight_scale)

    def working_bytes(self, n_rows: int, task: Task) -> int:
        """Count one member at a time."""
        return self.learner.working_bytes(n_rows, task) + 16 * n_rows

    def prepare(self, X: Array, weights: Array, task: Task) -> Any:
        """Prepare the table once, for all members."""
        return self.learner.prepare(X, weights, task)

    def take_columns(self, features: Any, columns: Array) -> Any:
        """Pick columns as the members would."""
        return self.learner.take_columns(features, columns)
