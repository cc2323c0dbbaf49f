"""Objects as JSON and named arrays, and back. A name in a file is looked up, never imported."""

import datetime
import re
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np

from jaxens.core.arrays import is_key
from jaxens.io import checks, schema
from jaxens.io.bindings import MODELS, Binding, Bindings, bind_own
from jaxens.io.checks import STACK, Lengths, require
from jaxens.io.container import DTYPES, Arrays


class Encoder:
    """Turns values into JSON, and collects their arrays under names that follow their paths."""

    def __init__(self, bindings: Bindings) -> None:
        self.bindings = dict(bindings)
        self.arrays: Arrays = {}

    def encode(self, value: Any, path: str) -> Any:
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
        if type(value) in (list, tuple):
            return {type(value).__name__: self._each(value, path)}
        if type(value) is dict:
            items = [self.encode(item, f"{path}.{key}") for key, item in value.items()]
            return {"keys": self._each(value, f"{path}.keys"), "values": items}
        if type(value) not in self.bindings and (own := bind_own(type(value))):
            if any(binding.name == own.name for binding in self.bindings.values()):
                raise TypeError(f"two different classes are named {own.name}; rename one")
            self.bindings[type(value)] = own
        if binding := self.bindings.get(type(value)):
            fields = {f: self.encode(binding.read(value, f), f"{path}.{f}") for f in binding.fields}
            return {"type": binding.name, "fields": fields}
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


class Decoder:
    """Builds objects with NumPy arrays, checking each record before its class sees it."""

    def __init__(self, arrays: Arrays, bindings: Iterable[Binding]) -> None:
        self.unused, self.bindings = dict(arrays), {each.name: each for each in bindings}

    def content(self, body: Any) -> Any:
        """Return the model or the estimator that a file holds."""
        require(body["kind"] in schema.CONTENTS, "it holds neither a model nor an estimator")
        content = self._field("its content", body["content"], schema.CONTENTS[body["kind"]], {})
        require(not self.unused, "it has arrays that belong to nothing")
        return content

    def _decode(self, node: Any) -> Any:
        inner = self._decode
        match node:
            case None | bool() | int() | float() | str():
                return node
            case {"array": str(name)} if name in self.unused:
                return self.unused.pop(name)
            case {"bytes": str(digits)}:
                return bytes.fromhex(digits)
            case {"date": str(day)}:
                return datetime.date.fromisoformat(day)
            case {"scalar": array}:
                return inner(array)[()]
            case {"random_key": words, "impl": str(impl)}:
                return jax.random.wrap_key_data(inner(words), impl=impl)
            case {"items": list(items), "shape": list(shape), "kind": "O" | "S" | "T" | "U"}:
                return np.fromiter(map(inner, items), object).reshape(shape).astype(node["kind"])
            case {"ticks": ticks, "dtype": str(dtype)} if np.dtype(dtype).kind in "Mm":
                return inner(ticks).astype(dtype)
            case {"list": list(items)}:
                return list(map(inner, items))
            case {"tuple": list(items)}:
                return tuple(map(inner, items))
            case {"keys": list(keys), "values": list(values)}:
                return dict(zip(map(inner, keys), map(inner, values), strict=True))
            case {"type": str(name), "fields": dict(nodes)}:
                return self._record(name, nodes, {})
        raise ValueError(f"it is inconsistent: {str(node)[:80]} stands for nothing")

    def _record(self, name: str, nodes: dict[str, Any], lengths: Lengths) -> Any:
        if (binding := self.bindings.get(name)) is None:
            raise ValueError(f"it holds a {name}; if that is your class, pass types=[{name}]")
        if nodes.keys() != binding.fields.keys():
            raise ValueError(f"its {name} has the fields {list(nodes)}, not {list(binding.fields)}")
        fields = {
            field: self._field(f"{name}.{field}", nodes[field], declared, lengths)
            for field, declared in binding.fields.items()
        }
        checks.check_values(binding.kind, SimpleNamespace(**fields), lengths)
        built = binding.build(**fields)
        if isinstance(built, MODELS):  # Of a user's own arrays, only the leading axes are known.
            shapes = [np.shape(leaf) for leaf in jax.tree.leaves(built)] or [()]
            stack = lengths.setdefault(STACK, shapes[0][: lengths.get("depth", 0)])
            require(all(shape[: len(stack)] == stack for shape in shapes), "the members are uneven")
        return built

    def _field(self, label: str, node: Any, declared: str, lengths: Lengths) -> Any:
        match node:
            case {"type": str(name), "fields": dict(nodes)} if declared.startswith("model["):
                _, *leading, columns = re.findall(r"\w+", declared)
                inner: Lengths = {axis: lengths.get(axis) for axis in ("n_rows", "n_outputs")}
                # If a model has no array that the schema knows, this tells its leading axes.
                depth = len(lengths[STACK]) if STACK in lengths else lengths.get("depth", 0)
                inner |= {"n_features": lengths.get(columns), "depth": depth + len(leading)}
                model = self._record(name, nodes, inner)
                require(isinstance(model, MODELS), f"{label} is no model")
                checks.check_shape(label, inner[STACK], leading, lengths)
                lengths["n_outputs"] = inner["n_outputs"]
                return model
            case {"type": str(name), "fields": dict(nodes)} if declared != "any":
                kinds = [f"jaxens.{kind}" for kind in declared.split(" | ")]
                require(name in kinds, f"{label} must be {declared}")
                return self._record(name, nodes, lengths)
        checks.check_type(label, value := self._decode(node), declared, lengths)
        return value
