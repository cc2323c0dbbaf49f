"""Saving and loading models and estimators."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxens.core.protocol import Model, Signature
from jaxens.core.targets import Classes, Reals
from jaxens.ensembles.bags import Bags
from jaxens.ensembles.columns import OnColumns
from jaxens.ensembles.model import EnsembleModel
from jaxens.io import codec, container, migrations
from jaxens.io.consistency import check_model, require
from jaxens.linear.model import Params, SoftmaxModel
from jaxens.run import threads
from jaxens.trees.categories import Levels
from jaxens.trees.model import TreeModel

# These names are part of the format: a class that is renamed keeps its entry.
MODEL_TYPES: codec.Types = {
    "jaxens.Classes": Classes,
    "jaxens.Reals": Reals,
    "jaxens.EnsembleModel": EnsembleModel,
    "jaxens.Bags": Bags,
    "jaxens.Levels": Levels,
    "jaxens.OnColumns": OnColumns,
    "jaxens.Params": Params,
    "jaxens.Signature": Signature,
    "jaxens.SoftmaxModel": SoftmaxModel,
    "jaxens.TreeModel": TreeModel,
}


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model, a stack of models or a fitted `jaxens.sklearn` estimator to one file.

    The file is at exactly the path given. If saving fails, an old file there is left whole.

    Raises:
        TypeError: If a field holds something other than data, such as a function.
        ValueError: If `load` would refuse the file: its arrays are inconsistent, or it has over
            99 MB of text, such as levels.
    """
    kind, own_types = "model", MODEL_TYPES
    if hasattr(model, "get_params"):
        from jaxens.sklearn import saving

        kind, own_types, model = "estimator", {**own_types, **saving.TYPES}, saving.pack(model)
    elif not isinstance(model, Model | Params):
        raise TypeError(f"save takes a fitted model and then a path, not a {type(model).__name__}")
    encoder = codec.Encoder(own_types)
    body = {"kind": kind, "content": encoder.encode(model, kind)}
    try:
        _rebuild(body, dict(encoder.arrays), encoder.names)
    except ValueError as error:
        raise ValueError(f"cannot save this {kind}: {error}") from error
    container.write(Path(path), body, encoder.arrays)


def load(path: str | os.PathLike[str], *, types: Iterable[type] = ()) -> Any:
    """Read what `save` wrote. Nothing in the file is run or imported.

    Args:
        path: The file.
        types: Your own model classes, and any dataclasses and named tuples inside them.

    Raises:
        ValueError: If the file is cut short, damaged, inconsistent, foreign or too new.
    """
    types = [types] if isinstance(types, type) else list(types)
    if not all(isinstance(cls, type) and codec.field_names(cls) is not None for cls in types):
        raise TypeError(f"types must list model classes, dataclasses or named tuples, not {types}")
    path = Path(path)
    try:
        body, arrays, version = container.read(path)
        content = _rebuild(migrations.upgrade(body, version), arrays, types)
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from error
    except (TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"cannot load {path}: it is malformed ({error!r})") from error
    if isinstance(content, Model | Params):
        return on_device(content)
    content.model_ = on_device(content.model_)
    return content


def _rebuild(body: Any, arrays: container.Arrays, types: Iterable[type]) -> Any:
    """Decode and check a model or an estimator, leaving its arrays in NumPy."""
    known = {**{cls.__name__: cls for cls in types}, **MODEL_TYPES}
    if body["kind"] == "estimator":
        from jaxens.sklearn import saving

        content = saving.unpack(codec.decode(body["content"], arrays, {**known, **saving.TYPES}))
    else:
        require(body["kind"] == "model", "it holds neither a model nor an estimator")
        content = codec.decode(body["content"], arrays, known)
        check_model(content)
    require(not arrays, "it has arrays that belong to nothing")
    return content


def on_device(model: Any) -> Any:
    """Return a model with JAX arrays. A float64 one stays so, even while x64 is off."""

    def move(leaf: Any) -> Any:
        is_numpy = isinstance(leaf, np.ndarray | np.generic)
        return jax.device_put(leaf) if is_numpy and leaf.dtype.kind not in "OSTUMm" else leaf

    threads.refuse_after_fork()
    with jax.enable_x64(True):
        return jax.tree.map(move, model)
