"""Bayesian optimisation as one compiled loop, with a forest as the surrogate.

Shapes cannot change inside `lax.scan`, so the buffer has its final size from the start. Rows that
are still empty have weight 0, which is the same as leaving them out.
"""

import jax
import jax.numpy as jnp
from jax import lax

import jaxens as je

START, BUDGET, CANDIDATES, DIMENSIONS = 10, 60, 512, 3
SURROGATE = je.extra_trees(32, task="regression", max_features=None)


def objective(x):
    """A bowl with ripples, whose minimum is 0."""
    offset = x - 0.3
    return jnp.sum(offset**2 + 0.05 * (1 - jnp.cos(12 * offset)), axis=-1)


def propose(key, *shape):
    return jax.random.uniform(key, (*shape, DIMENSIONS), minval=-1, maxval=1)


@jax.jit
def minimise(key):
    def step(buffer, filled):
        X, y = buffer
        fit_key, candidate_key = jax.random.split(jax.random.fold_in(loop_key, filled))
        model = je.fit(SURROGATE, fit_key, X, y, weights=jnp.arange(BUDGET) < filled)
        candidates = propose(candidate_key, CANDIDATES)
        guesses = je.member_predictions(model, candidates)
        # The lower confidence bound: low where the trees expect little, or disagree.
        x = candidates[jnp.argmin(guesses.mean(axis=0) - guesses.std(axis=0))]
        return (X.at[filled].set(x), y.at[filled].set(objective(x))), je.ok(model)

    start_key, loop_key = jax.random.split(key)
    X = jnp.full((BUDGET, DIMENSIONS), jnp.nan).at[:START].set(propose(start_key, START))
    (X, y), sound = lax.scan(step, (X, objective(X)), jnp.arange(START, BUDGET))
    return y.min(), sound.all()


best, sound = lax.map(minimise, jax.random.split(jax.random.key(0), 9))
by_chance = objective(propose(jax.random.key(1), 1001, BUDGET)).min(axis=1)
print(f"Median of the lowest value found in {BUDGET} evaluations")
print(f"  with the forest  {jnp.median(best):.3f}")
print(f"  at random        {jnp.median(by_chance):.3f}")
assert sound.all()
assert jnp.median(best) < jnp.median(by_chance) / 2
