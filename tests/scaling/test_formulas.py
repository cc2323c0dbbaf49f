"""The manual's formulas, for its example of a billion rows on 64 devices, agree with the code."""

import functools
import math
import re
from pathlib import Path

import jax
import pytest

import jaxens as je
from jaxens.run import memory, meshes, steps
from tests.scaling.cases import as_on_a_gpu
from tests.support import KEY

PAGE = (Path(__file__).parents[2] / "docs" / "scaling.md").read_text("utf-8")
MESH = jax.sharding.AbstractMesh((64,), ("rows",))
FOREST = je.random_forest(100, max_depth=16)
n, p, K, T, d, L, B, b, C = 10**9, 100, 2, 100, 10, 2**16, 16, 4, 2**15
m = n // 64


def summed_bytes(learner):
    """Return the sizes of the arrays that a fit sums over devices."""
    fit = functools.partial(je.fit, learner, KEY, n_classes=K, mesh=MESH)
    with as_on_a_gpu():
        program = jax.make_jaxpr(fit)(*(jax.ShapeDtypeStruct(s, "f4") for s in [(n, p), (n,)]))
    shapes = re.findall(r":[fi]32\[([\d,]+)\]\S* = psum", str(program))
    return {4 * math.prod(map(int, shape.split(","))) for shape in shapes}


def test_memory_on_each_device():
    parts = [
        m * (6 * p + 8),
        2**18 * p,
        b * (m * (48 + d) + L * (72 + 16 * K)),
        8 * B * d * C,
        4 * n,
        T * L * (26 + 4 * K),
    ]
    with as_on_a_gpu():
        task = meshes.spread(je.Task(p, K), FOREST, MESH)
        assert steps.block_size(FOREST, T, m, task) == b
        assert memory.needed_bytes(FOREST, m, task, False) == pytest.approx(sum(parts), rel=2e-3)
    for size in (*parts, sum(parts)):
        assert f"| {size / 1e9:.2f} GB |" in PAGE


@pytest.mark.slow
def test_bytes_exchanged():
    step = 4 * B * d * C
    assert max(summed_bytes(FOREST)) == step
    assert max(summed_bytes(je.stump(max_features=d))) == 1024 * d * K
    assert 4 * (K - 1) * (p + 1) in summed_bytes(je.softmax())
    levels = [step * math.ceil(b * 2**depth * K / C) for depth in range(16)]
    for size in (step, levels[-1], sum(levels)):
        assert f"| {size / 1e6:.0f} MB" in PAGE
