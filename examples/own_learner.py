"""A bagged ensemble of your own small networks. A model needs `outputs`, and a learner `fit`."""

import jax
import jax.numpy as jnp
import optax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import jaxens as je


class Network(je.Model):
    hidden: jax.Array
    head: je.linear.Params

    def embed(self, X):
        return jnp.tanh(X @ self.hidden)

    def outputs(self, X):
        return je.predict_proba(self.head, self.embed(X))


class SmallNetwork(je.Learner):
    rate: float = 0.03
    width: int = je.static(default=12)  # static, since it sets a shape

    def fit(self, key, X, y, weights, task):
        hidden = jax.random.normal(key, (task.n_features, self.width)) / task.n_features**0.5
        network = Network(hidden, je.linear.init(self.width, task.n_classes))
        optimizer = optax.adam(self.rate)

        def loss(network):
            # Bagging passes each member's sample as weights: how often it drew each row.
            return je.linear.loss(network.head, network.embed(X), y, weights=weights)

        def step(carry, _):
            network, state = carry
            updates, state = optimizer.update(jax.grad(loss)(network), state)
            return (optax.apply_updates(network, updates), state), None

        return jax.lax.scan(step, (network, optimizer.init(network)), length=150)[0][0]


X, y = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(X / 8 - 1, y, random_state=0)
model = je.fit(je.bagging(SmallNetwork(), 25), jax.random.key(0), X, y)

alone = jnp.mean(je.member_predictions(model, X_test) != y_test[None])
together = jnp.mean(je.predict(model, X_test) != y_test)
print(f"Test error: {alone:.1%} for one member, {together:.1%} for all 25")
print(f"Out-of-bag error: {je.oob_error(model, X, y):.1%}")
assert together < 0.75 * alone
