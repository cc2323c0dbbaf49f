"""A softmax head trained in your own optax loop, on minibatches."""

import jax
import jax.numpy as jnp
import optax
from sklearn.datasets import load_digits

import jaxens as je

L2, BATCH, STEPS = 1.0, 128, 3000
X, y = load_digits(return_X_y=True)
X, y = jnp.asarray(X / 16), jnp.asarray(y)  # They could be the outputs of a frozen network.
optimizer = optax.adam(optax.cosine_decay_schedule(0.05, STEPS))


@jax.jit
def step(params, state, key, X, y):
    rows = jax.random.randint(key, (BATCH,), 0, len(y))
    # The loss is a sum over rows, so a batch takes its share of the penalty.
    grads = jax.grad(je.linear.loss)(params, X[rows], y[rows], l2=L2 * BATCH / len(y))
    updates, state = optimizer.update(grads, state)
    return optax.apply_updates(params, updates), state


params = je.linear.init(X.shape[1], 10)
state = optimizer.init(params)
for key in jax.random.split(jax.random.key(0), STEPS):
    params, state = step(params, state, key, X, y)

reached = je.linear.loss(params, X, y, l2=L2)
optimum = je.fit(je.softmax(l2=L2), jax.random.key(0), X, y).loss
print(f"Objective: {reached:.2f} in this loop, {optimum:.2f} from jaxens.softmax")
print(f"Training accuracy: {jnp.mean(je.predict(params, X) == y):.1%}")
assert abs(reached / optimum - 1) < 0.01
