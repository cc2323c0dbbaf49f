"""Batch axes on X, and giving a plain fit the shapes of a traced one."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxens as je
from tests.support import CLASSES, KEY, ROWS, assert_same_arrays, blobs, fit_small

X, Y = blobs()


@pytest.mark.parametrize("batch", [(8, 16), (2, 1, 3), (1, 1), (2, 0), (5, 128)])
@pytest.mark.parametrize(
    "ask, axis",
    [(je.predict, 0), (je.predict_proba, 0), (je.member_probabilities, 1)],
)
def test_batch_axes_stand_where_the_rows_would(ask, axis, batch):
    model = fit_small(je.stump_forest(4), X, Y)
    rows = np.arange(np.prod(batch)).reshape(batch) % ROWS
    np.testing.assert_array_equal(ask(model, X[rows]), np.asarray(ask(model, X)).take(rows, axis))


def test_under_a_trace_only_the_bad_row_of_a_batch_is_blank():
    model, batch = fit_small(je.softmax(), X, Y), X.reshape(8, 16, 4).copy()
    logits = np.reshape(je.linear.logits(model, X), (8, 16, CLASSES))
    np.testing.assert_allclose(je.linear.logits(model, batch), logits, atol=1e-5)
    batch[2, 5, 1] = np.nan
    assert np.argwhere(jax.jit(je.predict)(model, batch) < 0).tolist() == [[2, 5]]
    with pytest.raises(ValueError, match="column 1 of X holds NaN"):
        je.predict(model, batch)


def test_batch_axes_of_any_size_are_exported():
    model = fit_small(je.stump_forest(4), X, Y)
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("a, b, 4"), jnp.float32)
    exported = jax.export.export(jax.jit(functools.partial(je.predict, model)))(shape)
    assert (exported.call(X.reshape(8, 16, 4)).ravel() == je.predict(model, X)).all()


def shapes_of(learner, X=X, y=Y, **options):
    return jax.eval_shape(lambda X: je.fit(learner, KEY, X, y, **options), X)


@pytest.mark.slow
def test_a_plain_fit_is_the_first_carry_of_a_scan_that_refits():
    forest, masks = je.random_forest(4), np.arange(ROWS)[None] < np.array([[110], [120]])

    def refit(mask):
        return je.fit(forest, KEY, X, Y, weights=mask, n_classes=CLASSES)

    plain = je.fit(forest, KEY, X[:100], Y[:100])
    first = je.pad_like(plain, jax.eval_shape(refit, masks[0]))
    last, seen = jax.lax.scan(lambda old, mask: (refit(mask), je.predict(old, X)), first, masks)
    assert (seen[0] == je.predict(plain, X)).all()
    assert_same_arrays(last.members, refit(masks[1]).members)
    assert je.oob_error(first, X, Y) == pytest.approx(float(je.oob_error(plain, X[:100], Y[:100])))


@pytest.mark.parametrize("learner", [je.random_forest(4), je.adaboost(n_rounds=20), je.softmax()])
def test_the_padded_model_has_the_traced_shapes_and_the_same_answers(learner):
    model = fit_small(learner, X, Y)
    like = shapes_of(learner, weights=np.ones(ROWS))
    padded = je.pad_like(model, like)
    assert jax.tree.structure(padded) == jax.tree.structure(like)
    for array, wanted in zip(jax.tree.leaves(padded), jax.tree.leaves(like), strict=True):
        assert (array.shape, array.dtype) == (wanted.shape, wanted.dtype)
    np.testing.assert_array_equal(je.predict_proba(padded, X), je.predict_proba(model, X))


@pytest.mark.slow
def test_room_for_more_levels_leaves_them_unseen():
    codes = np.tile(Y[:, None].astype("f4"), 4)
    model = je.fit(je.stump(), KEY, codes, Y, categorical=[0, 1, 2, 3])
    padded = je.pad_like(model, shapes_of(je.stump(), categorical=[0, 1, 2, 3]))
    assert padded.levels.ranks.shape == (4, 1024)
    for missing_right in (False, True):
        sent = padded.replace(missing_right=jnp.full(3, missing_right))
        unseen, missing = je.predict_proba(sent, np.float32([[500] * 4, [np.nan] * 4]))
        np.testing.assert_array_equal(unseen, missing)


@pytest.mark.parametrize(
    "learner, n_rows, message",
    [
        (je.random_forest(5), ROWS, r"has shape \(4, 255\), where this fit gives \(5, 255\)"),
        (je.random_forest(4, max_depth=2), ROWS, "uses more of an array"),
        (je.random_forest(4), 100, "uses more of an array"),
        (je.random_forest(4, vote="hard"), ROWS, "of another kind"),
    ],
)
def test_padding_never_loses_or_invents_part_of_a_model(learner, n_rows, message):
    like = shapes_of(learner, X[:n_rows], Y[:n_rows])
    with pytest.raises(ValueError, match=message):
        je.pad_like(fit_small(je.random_forest(4), X, Y), like)


def test_column_names_are_not_dropped():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = je.fit(je.stump_forest(4), KEY, frame, Y)
    with pytest.raises(ValueError, match="has column names"):
        je.pad_like(model, shapes_of(je.stump_forest(4)))
    assert je.fit(je.stump_forest(8), KEY, X, Y, resume=model).signature.names == tuple("abcd")


def test_padding_needs_a_finished_model():
    model = fit_small(je.stump(), X, Y)
    with pytest.raises(TypeError, match="call it outside jit"):
        jax.jit(lambda traced: je.pad_like(traced, model))(model)
