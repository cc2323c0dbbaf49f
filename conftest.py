"""The names that docstring examples share."""

import jax
import numpy as np
import pytest

import jaxens as je
from tests.support import KEY, blobs


@pytest.fixture(autouse=True)
def example_names(request):
    if isinstance(request.node, pytest.DoctestItem) and request.node.name.startswith("jaxens"):
        X, y = blobs()
        request.getfixturevalue("doctest_namespace").update(
            je=je,
            jax=jax,
            jnp=jax.numpy,
            np=np,
            key=KEY,
            X=X,
            y=y,
            forest=je.fit(je.random_forest(4), KEY, X, y),
        )
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
