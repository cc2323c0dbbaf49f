"""Frozen dataclasses that JAX treats as pytrees."""

import dataclasses
from typing import Any, Self, dataclass_transform

import jax


def static(**options: Any) -> Any:
    """Declare a field that shapes the compiled program and so is no pytree leaf.

    Args:
        **options: Passed to `dataclasses.field`, for instance `default`.
    """
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
class Record:
    """Makes each subclass a frozen dataclass and a pytree."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False)(cls)
        _register(cls)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle from an earlier release lacks the fields that came later, which have defaults.
        names = (field.name for field in dataclasses.fields(self))  # type: ignore[arg-type]
        vars(self).update(
            {name: getattr(self, name) for name in names if name not in state}, **state
        )

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed."""
        # dataclasses.replace would take a fifth of the time of a one-row prediction.
        if not changes.keys() <= vars(self).keys():
            raise TypeError(
                f"{type(self).__name__} has no field {min(changes.keys() - vars(self))}"
            )
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **changes)
        return copy


def _register(cls: Any) -> None:
    fields = dataclasses.fields(cls)
    statics = [field.name for field in fields if field.metadata.get("static")]
    children = [field.name for field in fields if field.name not in statics]
    keys = [jax.tree_util.GetAttrKey(name) for name in children]

    def flatten(record: Any) -> tuple[list[Any], tuple[Any, ...]]:
        values = vars(record)
        # 1 == 1.0, so without the flag a count and a share would hit the same compiled program.
        settings = tuple((values[name], isinstance(values[name], float)) for name in statics)
        return [values[name] for name in children], settings

    def flatten_with_keys(record: Any) -> tuple[list[Any], tuple[Any, ...]]:
        values, settings = flatten(record)
        return list(zip(keys, values, strict=True)), settings

    def unflatten(settings: tuple[Any, ...], values: Any) -> Any:
        # JAX rebuilds pytrees around placeholders, which must not meet __post_init__'s checks.
        record = object.__new__(cls)
        vars(record).update(zip(children, values, strict=True))
        vars(record).update(zip(statics, (value for value, _ in settings), strict=True))
        return record

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
