"""Five folds times seven penalties, as one `jit` of nested `vmap`s.

A fold is a mask, so all the fits have one shape. `l2` is a leaf of the learner and can be traced.
"""

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_wine

import jaxens as je

X, y = load_wine(return_X_y=True)
held_out = np.random.default_rng(0).permutation(len(y)) % 5 == np.arange(5)[:, None]
penalties = jnp.logspace(-3, 3, 7)


def fold_loss(l2, test, X, y):
    model = je.fit(je.softmax(l2=l2), jax.random.key(0), X, y, weights=~test, n_classes=3)
    return je.linear.loss(model, X, y, weights=test), model


@jax.jit
def sweep(penalties, held_out, X, y):
    over_folds = jax.vmap(fold_loss, in_axes=(None, 0, None, None))
    losses, models = jax.vmap(over_folds, in_axes=(0, None, None, None))(penalties, held_out, X, y)
    return losses.sum(axis=1) / len(y), models


losses, models = sweep(penalties, held_out, X, y)
je.check(models)  # raises if any of the 35 fits had bad data
best = int(losses.argmin())
print("     l2  held-out cross-entropy")
for index, (l2, loss) in enumerate(zip(penalties, losses, strict=True)):
    print(f"{l2:7g}  {loss:.4f}{'  best' * (index == best)}")

# Plain calls on the rows themselves give the same answer.
learner, total = je.softmax(l2=penalties[best]), 0.0
for test in held_out:
    model = je.fit(learner, jax.random.key(0), X[~test], y[~test])
    total -= np.log(je.predict_proba(model, X[test])[np.arange(test.sum()), y[test]]).sum()
print(f"From five plain fits: {total / len(y):.4f}")
assert models.converged.all()
np.testing.assert_allclose(losses[best], total / len(y), rtol=0.01)
