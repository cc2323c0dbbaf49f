"""Telling a plain call from a traced one."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxens.core.arrays import is_traced


@jax.jit
def _probe() -> Array:
    return jnp.int32(0)


def is_staging(values: Any) -> bool:
    """Tell whether work on some values would be traced. A `jit` records even concrete ones."""
    return is_traced(values) or isinstance(_probe(), jax.core.Tracer)


@contextlib.contextmanager
def plain_call() -> Iterator[None]:
    """Work on concrete arrays, outside the caller's mesh and any `grad` or `vmap` around them."""
    with jax.core.eval_context(), jax.set_mesh(None):
        yield
