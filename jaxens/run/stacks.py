"""Compacting, joining and padding models whose arrays have spare room."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxens.core.arrays import is_traced, through_key_data
from jaxens.core.protocol import Fitted, Model, Signature
from jaxens.core.records import Spare, spare_axes
from jaxens.run import placement


def compacted(model: Any) -> Any:
    """Copy a model into NumPy without its spare room, so that the device can release that."""
    model = placement.to_host(jax.block_until_ready(model))  # This wait lets Ctrl-C through.
    return jax.tree.map(through_key_data(np.array), model.compact())


def length(stack: Any) -> int:
    """Count the models along a leading axis, or 0 for None."""
    return len(jax.tree.leaves(stack)[0]) if stack is not None else 0


def join(stacks: Sequence[Any], count: int) -> Any:
    """Put stacks of models end to end, padded to the largest, and keep the first `count`."""
    xp: Any = jnp if is_traced(stacks) else np

    def concatenate(spare: Spare | None, *arrays: Any) -> Any:
        shape = [max(sizes) for sizes in zip(*(array.shape[1:] for array in arrays), strict=True)]
        return xp.concatenate([_resize(a, (len(a), *shape), spare, xp) for a in arrays])[:count]

    by_leaf = zip(spare_axes(stacks[0]), *map(jax.tree.leaves, stacks), strict=True)
    leaves = [
        through_key_data(functools.partial(concatenate, s))(*arrays) for s, *arrays in by_leaf
    ]
    return jax.device_put(jax.tree.unflatten(jax.tree.structure(stacks[0]), leaves))


def _resize(array: Any, shape: Sequence[int], spare: Spare | None, xp: Any = np) -> Any:
    """Cut or fill the end of each axis."""
    if array.shape == tuple(shape):
        return array
    missing = [(0, max(wanted - size, 0)) for size, wanted in zip(array.shape, shape, strict=True)]
    return xp.pad(array[tuple(map(slice, shape))], missing, constant_values=(spare or Spare()).fill)


def shared_signature(model: Model, other: Signature | None) -> Signature:
    """Return another fit's signature, if a model has its columns, target and precision."""
    own = model.signature
    if own is None or other is None:
        raise ValueError("this needs a whole model, as fit or load gave it")
    facts = {
        "number of columns": (own.n_features, other.n_features),
        "column names": (own.names or other.names, other.names or own.names),
        "target": (own.target if own.target.n_outputs else other.target, other.target),
        "float64": (own.float64, other.float64),
    }
    for fact, (had, has) in facts.items():
        if had != has:
            raise ValueError(f"the model was fitted with {fact} {had}, and this fit has {has}")
    return other._replace(names=own.names or other.names)


def require_alike(model: Any, other: Any, n_leading: int = 0) -> None:
    """Raise unless two models differ only in their values, spare room and some leading axes."""
    cure = "both fits need the same kind of learner, sampling, vote and categorical columns"
    if len({jax.tree.structure(model), jax.tree.structure(other)}) > 1:
        raise ValueError(f"the model is of another kind than this fit gives; {cure}")
    pairs = zip(jax.tree.leaves_with_path(model), jax.tree.leaves(other), strict=True)
    for ((path, had), has), spare in zip(pairs, spare_axes(model), strict=True):
        free = [*range(n_leading), *([spare.axis] if spare else [])]
        if (
            len(had.shape) != len(has.shape)
            or np.delete(np.subtract(had.shape, has.shape), free).any()
        ):
            raise ValueError(
                f"model{jax.tree_util.keystr(path)} has shape {had.shape}, where this fit gives "
                f"{has.shape}; {cure}"
            )


def pad_like(model: Fitted, like: Model) -> Fitted:
    """Give a model the shapes of a traced fit, as a `scan`'s carry or a checkpoint needs.

    A plain fit keeps only the room that it uses, and a traced one reserves the most it could use.

    Args:
        model: A finished model. It predicts as before.
        like: A model of the same learner, or its shapes from `jax.eval_shape`.

    Raises:
        ValueError: If the two differ in more than spare room, or `like` has too little of it.

    Examples:
        >>> shapes = jax.eval_shape(lambda: je.fit(je.random_forest(4), key, X, y))
        >>> je.pad_like(forest, shapes).members.child.shape
        (4, 255)
    """
    if is_traced(model) or not isinstance(model, Model):
        raise TypeError("pad_like takes a finished model of jaxens; call it outside jit and scan")
    model = model.replace(signature=shared_signature(model, like.signature))
    if model.signature != like.signature:
        raise ValueError("the model has column names; give the other fit the same frame")
    require_alike(model, like)

    def resized(array: Any, wanted: Any, spare: Spare | None) -> Any:
        if spare is None:
            return array
        array = np.asarray(array)
        result = _resize(array, wanted.shape, spare).astype(wanted.dtype)
        if not np.array_equal(_resize(result, array.shape, spare), array, equal_nan=True):
            raise ValueError(
                f"the model uses more of an array of {array.dtype} {array.shape} than fits in "
                f"{wanted.dtype} {wanted.shape}; give the other fit as many rows, and the same "
                "weights and limits on the size of a tree"
            )
        return result

    leaves = map(resized, jax.tree.leaves(model), jax.tree.leaves(like), spare_axes(model))
    return jax.device_put(jax.tree.unflatten(jax.tree.structure(like), leaves))
