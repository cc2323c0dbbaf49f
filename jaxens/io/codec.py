"""Nested records as JSON and named arrays.

A file names a class, and only the caller's table turns that name into one. Nothing is imported.
"""

import dataclasses
import datetime
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from jaxens.core.arrays import is_key
from jaxens.io.container import DTYPES, Arrays

Types = Mapping[str, type]


class Encoder:
    """Turns values into JSON, and collects their arrays under names that follow their paths."""

    def __init__(self, own_types: Types) -> None:
        self.names = {cls: name for name, cls in own_types.items()}
        self.arrays: Arrays = {}

    def encode(self, value: Any, path: str) -> Any:
        """Return the JSON form of a value."""
        if isinstance(value, np.generic):
            return {"scalar": self._array(np.asarray(value), path)}
        if isinstance(value, np.ndarray | jax.Array):
            return self._array(value, path)
        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value) is bytes:
            return {"bytes": value.hex()}
        if type(value) is datetime.date:
            return {"date": value.isoformat()}
        if (fields := field_names(type(value))) is not None:
            encoded = {name: self.encode(getattr(value, name), f"{path}.{name}") for name in fields}
            return {"type": self._name(type(value)), "fields": encoded}
        if type(value) in (list, tuple):
            return {type(value).__name__: self._each(value, path)}
        if type(value) is dict:
            items = [self.encode(item, f"{path}.{key}") for key, item in value.items()]
            return {"keys": self._each(value, f"{path}.keys"), "values": items}
        raise TypeError(
            f"{path} is a {type(value).__name__}, which a model file cannot hold; it takes arrays, "
            "numbers, strings, dates, None, and lists, dicts, tuples and dataclasses of those"
        )

    def _each(self, items: Iterable[Any], path: str) -> list[Any]:
        return [self.encode(item, f"{path}.{index}") for index, item in enumerate(items)]

    def _array(self, array: Any, path: str) -> Any:
        if isinstance(array, jax.core.Tracer):
            raise TypeError("save needs a finished model; return it from jit or vmap first")
        if is_key(array):
            words = self._array(jax.random.key_data(array), path)
            return {"random_key": words, "impl": str(jax.random.key_impl(array))}
        if array.dtype.kind in "OSTU":
            items = self._each(array.ravel().tolist(), path)
            return {"items": items, "shape": list(array.shape), "kind": array.dtype.kind}
        if array.dtype.kind in "Mm":
            return {"ticks": self._array(array.astype(np.int64), path), "dtype": array.dtype.name}
        if array.dtype.name not in DTYPES:
            raise TypeError(f"{path} has the type {array.dtype}, which a model file cannot hold")
        while path in self.arrays:
            path += "'"
        self.arrays[path] = np.asarray(array, array.dtype.newbyteorder("="), order="C")
        return {"array": path}

    def _name(self, cls: type) -> str:
        if cls not in self.names and cls.__name__ in self.names.values():
            raise TypeError(f"two different classes are named {cls.__name__}; rename one")
        return self.names.setdefault(cls, cls.__name__)


def field_names(cls: Any) -> tuple[str, ...] | None:
    """Return the fields of a dataclass or a named tuple, or None for any other class."""
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    return getattr(cls, "_fields", None) if issubclass(cls, tuple) else None


def decode(node: Any, arrays: Arrays, types: Types) -> Any:
    """Rebuild a value, with NumPy arrays. Each is taken out of `arrays`, so it is used once."""

    def inner(part: Any) -> Any:
        return decode(part, arrays, types)

    match node:
        case None | bool() | int() | float() | str():
            return node
        case {"array": str(name)} if name in arrays:
            return arrays.pop(name)
        case {"bytes": str(digits)}:
            return bytes.fromhex(digits)
        case {"date": str(day)}:
            return datetime.date.fromisoformat(day)
        case {"scalar": array}:
            return inner(array)[()]
        case {"random_key": words, "impl": str(impl)}:
            return jax.random.wrap_key_data(inner(words), impl=impl)
        case {"items": list(items), "shape": list(shape), "kind": "O" | "S" | "T" | "U" as kind}:
            return np.fromiter(map(inner, items), object).reshape(shape).astype(kind)
        case {"ticks": ticks, "dtype": str(dtype)} if np.dtype(dtype).kind in "Mm":
            return inner(ticks).astype(dtype)
        case {"list": list(items)}:
            return list(map(inner, items))
        case {"tuple": list(items)}:
            return tuple(map(inner, items))
        case {"keys": list(keys), "values": list(values)}:
            return dict(zip(map(inner, keys), map(inner, values), strict=True))
        case {"type": str(name), "fields": dict(fields)}:
            return _record(name, {key: inner(value) for key, value in fields.items()}, types)
    raise ValueError(f"it is inconsistent: {str(node)[:80]} stands for nothing")


def _record(name: str, fields: dict[str, Any], types: Types) -> Any:
    if name not in types:
        raise ValueError(f"it holds a {name}; if that is your class, pass types=[{name}] to load")
    cls: Any = types[name]
    expected = field_names(cls) or ()
    if set(fields) != set(expected):
        raise ValueError(f"its {name} has the fields {list(fields)}, not {list(expected)}")
    if issubclass(cls, tuple):
        return tuple.__new__(cls, (fields[field] for field in expected))
    # As when JAX rebuilds a pytree, __post_init__ must not transform the fields a second time.
    record = object.__new__(cls)
    for field, value in fields.items():
        object.__setattr__(record, field, value)
    return record
