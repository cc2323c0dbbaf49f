"""Meshes. The number of CPU devices is fixed for a process, so most of the tests get their own."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest

import jaxens as je
from tests.support import KEY, blobs


@pytest.mark.parametrize("marks", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_on_four_devices(marks):
    tests = Path(__file__).with_name("on_four_devices.py")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", "-m", marks, tests],
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"},
        capture_output=True,
        text=True,
        timeout=1200,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("axes", [("x",), ("rows", "columns")])
def test_other_axes_get_an_error_that_names_the_right_ones(axes):
    mesh = jax.make_mesh((1,) * len(axes), axes)
    X, y = blobs()
    model = je.fit(je.random_forest(4), KEY, X, y, weights=y >= 0)
    for call in (
        lambda: je.fit(je.stump(), KEY, X, y, mesh=mesh),
        lambda: jax.jit(lambda: je.fit(je.stump(), KEY, X, y, mesh=mesh))(),
        lambda: je.predict(model, X, mesh=mesh),
    ):
        with pytest.raises(ValueError, match="an axis 'members', an axis 'rows', or both"):
            call()


def test_devices_are_not_a_mesh():
    with pytest.raises(TypeError, match=r"jax\.make_mesh"):
        je.fit(je.stump(), KEY, *blobs(), mesh=jax.devices())
