"""What must hold of a model's arrays before compiled code may index with them unchecked."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxens.core import inputs, settings
from jaxens.core.protocol import Model, Signature
from jaxens.core.status import COLUMN_SHIFT, Fault
from jaxens.core.targets import Classes, Reals
from jaxens.ensembles.bags import Bags
from jaxens.ensembles.columns import OnColumns
from jaxens.ensembles.model import EnsembleModel
from jaxens.io.codec import field_names
from jaxens.linear.model import Params, SoftmaxModel
from jaxens.trees.categories import Levels
from jaxens.trees.model import TreeModel

FLOAT = (np.float32, np.float64)
REAL = (*FLOAT, np.float16, jnp.bfloat16)
INDEX = (np.int32,)
FLAG = (np.bool_,)

Shape = tuple[int | None, ...]  # None stands for any positive length.


class Place(NamedTuple):
    """What the surroundings of a model demand of it."""

    stack: tuple[int, ...]  # the leading axes: of vmap, then of each ensemble's members
    n_features: int | None
    n_rows: int = 0


def require(holds: Any, problem: str) -> None:
    """Raise unless a condition holds everywhere."""
    if not np.all(holds):
        raise ValueError(f"it is inconsistent: {problem}")


def check_model(model: Any) -> int | None:
    """Check a model of NumPy arrays, perhaps stacked. Return its outputs' width, if it is known."""
    require(isinstance(model, Model | Params), "it holds no model")
    hash(jax.tree.structure(model))  # jit looks programs up by their static fields.
    signature = getattr(model, "signature", None)
    place = Place(_stack_of(model), None)
    if signature is None:
        return _check(model, place)
    require(type(signature) is Signature, "bad signature")
    *facts, names = signature
    require(
        list(map(type, facts)) in [[int, int, t, bool, bool] for t in (Classes, Reals)],
        "bad signature",
    )
    if names is not None:
        require(type(names) is tuple and set(map(type, names)) == {str}, "bad column names")
        require(len(names) == signature.n_features, "a column has no name")
    require(0 < signature.n_features <= inputs.MAX_FEATURES, "bad number of columns")
    require(0 <= signature.n_rows <= inputs.MAX_ROWS, "bad number of rows")
    width = _check(model, Place(place.stack, signature.n_features, signature.n_rows))
    require(signature.target != Reals() or width in (1, None), "a regression has several outputs")
    return width


def _stack_of(model: Any) -> tuple[int, ...]:
    """Find the leading axes of a model that nothing surrounds."""
    if getattr(model, "status", None) is not None:
        return np.shape(model.status)
    if isinstance(model, EnsembleModel):
        return _stack_of(model.members)[:-1]
    for kind, vector in ((TreeModel, "child"), (OnColumns, "uses"), (Params, "intercept")):
        if isinstance(model, kind):
            return np.shape(getattr(model, vector))[:-1]
    return np.shape(model.loss) if isinstance(model, SoftmaxModel) else ()


def _field(record: Any, name: str, dtypes: Any, stack: Shape, *own: int | None) -> Any:
    """Return an array, after checking its type and shape."""
    array, shape = getattr(record, name), (*stack, *own)
    label = f"{type(record).__name__}.{name}"
    require(isinstance(array, np.ndarray | np.generic), f"{label} is no array")
    require(array.dtype in dtypes, f"{label} has type {array.dtype}")
    fits = array.ndim == len(shape) and all(
        size > 0 and wanted in (size, None) for size, wanted in zip(array.shape, shape, strict=True)
    )
    require(fits, f"{label} has shape {array.shape}, not {shape}".replace("None", "any"))
    return array


def _check(model: Any, place: Place) -> int | None:
    if getattr(model, "status", None) is not None:
        status = _field(model, "status", INDEX, place.stack)
        known = np.isin(status % (1 << COLUMN_SHIFT), list(Fault))
        require((status == 0) | known, "the status is not a known one")
    return _check_kind(model, place)


@functools.singledispatch
def _check_kind(model: Any, place: Place) -> int | None:
    """Check a user's own model: that it is stacked evenly, and any of ours inside it."""
    require(isinstance(model, Model), "a member is no model")
    for leaf in jax.tree.leaves(model):
        require(np.shape(leaf)[: len(place.stack)] == place.stack, "the members are uneven")
    for name in field_names(type(model)) or ():
        parts = jax.tree.leaves(getattr(model, name), is_leaf=lambda part: isinstance(part, Model))
        for part in parts:
            if isinstance(part, Model):
                _check(part, Place(max(_stack_of(part), place.stack, key=len), None))
    return None


@_check_kind.register
def _check_tree(tree: TreeModel, place: Place) -> int:
    child = _field(tree, "child", INDEX, place.stack, None)
    column = _field(tree, "column", INDEX, child.shape)
    _field(tree, "threshold", FLOAT, child.shape)
    _field(tree, "missing_right", FLAG, child.shape)
    n_values, width = _field(tree, "values", FLOAT, place.stack, None, None).shape[-2:]
    n_features = _field(tree, "gains", FLOAT, place.stack, place.n_features).shape[-1]
    require((column >= 0) & (column < n_features), "a node asks about a column that is not there")
    require(child >= -n_values, "a leaf points past the table of values")
    _check_branches(child.reshape(-1, child.shape[-1]))
    if tree.levels is not None:
        require(isinstance(tree.levels, Levels), "a tree's levels are no table of ranks")
        n_tables = _field(tree.levels, "ranks", (np.uint16,), place.stack, None, None).shape[-2]
        table = _field(tree.levels, "table_of", INDEX, place.stack, n_features)
        require((table >= -1) & (table < n_tables), "a column's table of levels is not there")
    return width


def _check_branches(child: np.ndarray) -> None:
    """Check that (trees, nodes) links form trees, in which every descent ends at a leaf."""
    tree, node = np.nonzero(child > 0)
    left = child[tree, node]
    require((left > node) & (left < child.shape[1] - 1), "a child does not follow its parent")
    reached = np.zeros(child.shape, bool)
    reached[:, 0] = reached[tree, left] = reached[tree, left + 1] = True
    require(np.count_nonzero(reached) == len(child) + 2 * len(left), "a node has two parents")
    require(reached == (child != 0), "a branch ends in a spare node, or a node has no parent")


@_check_kind.register
def _check_linear(model: SoftmaxModel | Params, place: Place) -> int:
    width = _field(model, "coef", REAL, place.stack, place.n_features, None).shape[-1]
    _field(model, "intercept", REAL, place.stack, width)
    if isinstance(model, SoftmaxModel):
        for name, dtypes in (("loss", FLOAT), ("steps", (*INDEX, np.int64)), ("converged", FLAG)):
            _field(model, name, dtypes, place.stack)
        if model.centre is not None or model.centre_logits is not None:
            _field(model, "centre", REAL, model.coef.shape[:-1])
            _field(model, "centre_logits", REAL, place.stack, width)
    return width


@_check_kind.register
def _check_on_columns(model: OnColumns, place: Place) -> int | None:
    uses = _field(model, "uses", FLAG, place.stack, place.n_features)
    columns = _field(model, "columns", INDEX, place.stack, None)
    require((columns >= 0) & (columns < uses.shape[-1]), "a member's column is not there")
    listed = np.zeros_like(uses)
    np.put_along_axis(listed, columns, True, axis=-1)
    require(listed == uses, "a member's two lists of its columns disagree")
    return _check(model.model, place._replace(n_features=columns.shape[-1]))


def _check_members(model: EnsembleModel, place: Place) -> tuple[tuple[int, ...], int | None]:
    """Return the members' leading axes, and the width of their outputs."""
    leaves = jax.tree.leaves(model.members)
    stack = np.shape(leaves[0])[: len(place.stack) + 1] if leaves else ()
    require(stack and stack[:-1] == place.stack and stack[-1], "an ensemble has no members")
    return stack, _check(model.members, place._replace(stack=stack))


@_check_kind.register
def _check_bagging(model: EnsembleModel, place: Place) -> int | None:
    settings.one_of("vote", model.vote, "soft", "hard", "mean")
    if (bags := model.bags) is not None:
        require(isinstance(bags, Bags), "an ensemble's bags are no bags")
        settings.count_or_share("max_samples", bags.max_samples)
        settings.one_of("with_replacement", bags.with_replacement, True, False)
        settings.one_of("weighted_subsets", bags.weighted_subsets, True, False)
        _field(bags, "key", (np.uint32,), place.stack, 2)
        if bags.fingerprint is not None:
            _field(bags, "fingerprint", (np.uint32,), place.stack, 2)
        weights = _field(bags, "weights", FLOAT + INDEX, place.stack, None)
        require(weights.shape[-1] >= place.n_rows, "the bags have fewer rows than the fit had")
        require(np.isfinite(weights) & (weights >= 0), "a bag weight is negative or not finite")
        require(weights[..., place.n_rows or weights.shape[-1] :] == 0, "a spare row has weight")
        if weights.dtype in INDEX:
            require(weights.sum(axis=-1, dtype=np.int64) < 2**31, "the bag weights overflow")
    return _check_members(model, place)[1]
