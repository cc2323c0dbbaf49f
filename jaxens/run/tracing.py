"""Telling a plain call from a traced one."""

import contextlib
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import get_opaque_trace_state

from jaxens.core.arrays import is_traced

with jax.core.eval_context():
    _NO_TRACE = get_opaque_trace_state()


@jax.jit
def _probe() -> Array:
    return jnp.int32(0)


def is_plain(values: Any) -> bool:
    """Tell whether work on some values would be done now. A `jit` records even concrete ones."""
    return get_opaque_trace_state() == _NO_TRACE or not is_traced((values, _probe()))


def plain_call() -> contextlib.AbstractContextManager[Any]:
    """Work on concrete arrays, outside the caller's mesh and any `grad` or `vmap` around them."""
    if get_opaque_trace_state() == _NO_TRACE and jax.sharding.get_abstract_mesh().empty:
        return contextlib.nullcontext()
    stack = contextlib.ExitStack()
    stack.enter_context(jax.core.eval_context())
    stack.enter_context(jax.set_mesh(None))
    return stack
