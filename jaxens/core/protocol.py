"""The protocol: what a learner and a model provide, and what they are told."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxens.core.records import Record, static
from jaxens.core.status import Fault
from jaxens.run.progress import Progress


class Task(Record):
    """What is known about a fit before any value is seen.

    Attributes:
        n_features: The number of columns.
        n_classes: The number of classes, or None in regression.
        categorical: The indices of the categorical columns in the full table.
        n_levels: Every categorical code is below this.
        row_axis: The mesh axis that rows are spread over, if any.
        member_axis: The mesh axis that members are spread over, if any.
    """

    n_features: int = static()
    n_classes: int | None = static()
    categorical: tuple[int, ...] = static(default=())
    n_levels: int = static(default=0)
    row_axis: str | None = static(default=None)
    member_axis: str | None = static(default=None)

    @property
    def n_outputs(self) -> int:
        """The width of a model's outputs."""
        return self.n_classes or 1

    @property
    def n_shards(self) -> int:
        """The number of devices that share the rows."""
        return 1 if self.row_axis is None else lax.axis_size(self.row_axis)

    def total(self, partial: Any) -> Any:
        """Add up a sum over this device's rows across all devices."""
        return partial if self.row_axis is None else lax.psum(partial, self.row_axis)

    def largest(self, partial: Array) -> Array:
        """Combine a maximum over this device's rows across all devices."""
        return partial if self.row_axis is None else lax.pmax(partial, self.row_axis)

    def smallest(self, partial: Array) -> Array:
        """Combine a minimum over this device's rows across all devices."""
        return partial if self.row_axis is None else lax.pmin(partial, self.row_axis)

    def total_before(self, partial: Array) -> Array:
        """Add up a scalar over the devices that hold earlier rows than this one."""
        if self.row_axis is None:
            return jnp.zeros_like(partial)
        earlier = jnp.arange(self.n_shards) < lax.axis_index(self.row_axis)
        return jnp.sum(lax.all_gather(partial, self.row_axis), where=earlier, dtype=partial.dtype)


class Signature(NamedTuple):
    """The table that a model was fitted on, which says what it may be asked."""

    n_rows: int
    n_features: int
    regression: bool
    accepts_missing: bool
    float64: bool
    names: tuple[str, ...] | None = None  # of a frame's columns


def likeliest(probabilities: Array) -> Array:
    """Return the argmax over the last axis, the lowest in a tie, or -1 where there is NaN."""
    labels = jnp.argmax(probabilities, axis=-1).astype(jnp.int32)
    return jnp.where(jnp.isnan(probabilities).any(axis=-1), -1, labels)


def as_votes(labels: Array, n_classes: int, dtype: Any) -> Array:
    """Return a 1 for each label's class and 0 for the others, or NaN for the label -1."""
    return jnp.where(labels[..., None] < 0, jnp.nan, jax.nn.one_hot(labels, n_classes, dtype=dtype))


class Model(Record):
    """A fitted model: a frozen dataclass of arrays. Subclass it and define `outputs`.

    Attributes:
        status: Zero, or what was wrong with the data of a traced fit. Set by `fit`.
        signature: The table that the model was fitted on. Set by `fit`.
    """

    status: Array | None = dataclasses.field(default=None, kw_only=True)
    signature: Signature | None = static(default=None, kw_only=True)

    def outputs(self, X: Array) -> Array:
        """Map (n, p) rows to (n, K) class probabilities, or to (n, 1) values in regression."""
        raise NotImplementedError(f"{type(self).__name__} must define outputs(X)")

    def labels(self, X: Array) -> Array:
        """Return each row's likeliest class."""
        return likeliest(self.outputs(X))

    def check_rows(self, X: Any) -> None:
        """Optional: in a plain call, raise for rows to which `outputs` would give NaN."""

    def on_columns(self, columns: Array, n_features: int) -> "Model | None":
        """Optional: a model that predicts the same from a wider X that has these columns."""
        return None

    def tally(self, X: Array, say: Array, hard: bool) -> Array | None:
        """Optional: a fast sum of stacked models' outputs (or votes), each times its say."""
        return None

    def average(self, X: Array) -> Array | None:
        """Optional: a fast mean of stacked models' real values, exact whatever their offset."""
        return None

    def for_prediction(self) -> Self:
        """Drop what follows the number of training rows, lest it cause a compilation."""
        return self.replace(signature=None)

    def importances(self) -> Array:
        """Optional: how much each of the p columns contributes, in any unit."""
        raise TypeError(
            f"{type(self).__name__} has no importances of its own; use permutation_importances"
        )

    def describe(self, names: Sequence[str]) -> str:
        """Optional: the model as text, given the names of its columns."""
        return type(self).__name__

    def compact(self) -> Self:
        """Optional: drop reserved space from the ends of NumPy arrays, which may be stacked."""
        return self

    def caveat(self) -> str | None:
        """Optional: a warning for the caller of a plain fit. The arrays may be stacked."""
        return None


class Learner(Record):
    """A recipe for a model: a frozen dataclass of settings. Subclass it and define `fit`.

    Fields are pytree leaves, which `vmap` can sweep, unless they are declared with `static`.
    """

    @property
    def regression(self) -> bool:
        """Whether targets are real values and not labels."""
        return False

    @property
    def accepts_missing(self) -> bool:
        """Whether X may hold NaN and infinities."""
        return False

    @property
    def accepts_categorical(self) -> bool:
        """Whether the learner honours `Task.categorical`."""
        return False

    @property
    def shards_rows(self) -> bool:
        """Whether every sum over rows goes through `Task.total`."""
        return False

    @property
    def ignores_weight_scale(self) -> bool:
        """Whether a common factor on all weights changes nothing, as it would beside a penalty."""
        return False

    def faults(self, n_rows: Array) -> dict[Fault, Array]:
        """Optional: flag settings that are traced and bad, or wrong for this many live rows."""
        return {}

    def working_bytes(self, n_rows: int, task: Task) -> int:
        """Optional: about how much memory one fit needs beyond its features, to size blocks by."""
        return 4 * n_rows * (task.n_features + 4 * task.n_outputs)

    def prepare(self, X: Array, weights: Array, task: Task) -> Any:
        """Transform X column by column, once for an ensemble. A plain fit does not jit this."""
        return X

    def take_columns(self, features: Any, columns: Array) -> Any:
        """Pick columns from what `prepare` gave; by default from the last axis of each array."""
        return jax.tree.map(lambda array: array[..., columns], features)

    def fit(self, key: Array, features: Any, y: Array, weights: Array, task: Task) -> Model:
        """Fit a model, as a pure function.

        Args:
            key: The source of all randomness.
            features: What `prepare` gave.
            y: (n,) int32 labels, or floats in regression.
            weights: (n,) int32 counts or floats. A row of weight 0 must have no effect.
            task: The number of classes and other static facts.
        """
        raise NotImplementedError(f"{type(self).__name__} must define fit")

    def fit_plain(
        self, key: Array, features: Any, y: Array, weights: Array, task: Task, progress: Progress
    ) -> Model:
        """Give the model of `fit` outside any trace, where ensembles can work in stages."""
        # Ctrl-C ends this wait, and not the one inside a conversion to NumPy.
        return jax.block_until_ready(_compiled_fit(self, key, features, y, weights, task))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Learner) and jax.tree.flatten(self) == jax.tree.flatten(other)

    def __hash__(self) -> int:
        leaves, structure = jax.tree.flatten(self)
        return hash((structure, *leaves))


@jax.jit
def _compiled_fit(learner: Learner, *arguments: Any) -> Model:
    return learner.fit(*arguments)
