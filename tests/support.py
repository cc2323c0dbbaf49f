"""Data, a user-written learner and comparisons that several test files share."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxens as je

KEY = jax.random.key(0)
ROWS, COLUMNS, CLASSES = 128, 4, 3


def blobs(seed=0, n=ROWS):
    """Overlapping classes, in the one shape that most tests share to save compilations."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(n).astype(np.int32) % CLASSES
    return (rng.normal(size=(n, COLUMNS)) + 2 * np.eye(CLASSES, COLUMNS)[y]).astype("f4"), y


def widen(x):
    """Add constant columns up to the shared width."""
    x = np.asarray(x, np.float32).reshape(len(x), -1)
    return np.pad(x, [(0, 0), (0, COLUMNS - x.shape[1])])


def fit_small(learner, x, y, weights=None, key=KEY, **options):
    """Fit a tiny input, padded to the shared shape with rows of weight 0."""
    spare = (0, ROWS - len(y))
    weights = np.ones(len(y)) if weights is None else np.asarray(weights, float)
    X, y = np.pad(widen(x), [spare, (0, 0)]), np.pad(np.asarray(y, np.float32), spare)
    n_classes = None if learner.regression else CLASSES
    return je.fit(
        learner, key, X, y, weights=np.pad(weights, spare), n_classes=n_classes, **options
    )


def assert_same_arrays(first, second):
    """Assert that two pytrees are equal, but for trailing zeros that compaction drops."""
    for a, b in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True):
        shape = np.maximum(a.shape, b.shape).astype(int)
        a, b = (np.pad(x, [(0, d) for d in shape - x.shape]) if x.ndim else x for x in (a, b))
        np.testing.assert_array_equal(a, b)


@contextlib.contextmanager
def compilations():
    """Collect the names of the functions that are lowered, on any thread."""
    names = []

    def listen(event, duration, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            names.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


class Network(je.Model):
    hidden: jax.Array
    output: jax.Array

    def outputs(self, X):
        return jax.nn.softmax(jnp.tanh(X @ self.hidden) @ self.output)


class TinyNetwork(je.Learner):
    rate: float = 0.05
    width: int = je.static(default=8)

    def fit(self, key, X, y, weights, task):
        hidden = jax.random.normal(key, (X.shape[1], self.width)) / 2
        model = Network(hidden, jnp.zeros((self.width, task.n_classes)))
        optimizer = optax.adam(self.rate)

        def loss(model):
            return -jnp.average(jnp.log(model.outputs(X))[jnp.arange(len(y)), y], weights=weights)

        def step(state, _):
            updates, moments = optimizer.update(jax.grad(loss)(state[0]), state[1])
            return (optax.apply_updates(state[0], updates), moments), None

        return jax.lax.scan(step, (model, optimizer.init(model)), length=30)[0][0]


class Nearest(je.Model):
    key: jax.Array
    limit: jax.Array

    def outputs(self, X):
        noise = jax.random.normal(self.key, (1, CLASSES)) / 2
        return jnp.where(X[:, 3:] < self.limit, jax.nn.softmax(X[:, :CLASSES] + noise), jnp.nan)


class Guesser(je.Learner):
    """Its model keeps a random key, and gives NaN past a limit on the last column."""

    limit: float = 99.0

    def fit(self, key, X, y, weights, task):
        return Nearest(key, jnp.asarray(self.limit))


class Residuals(je.Ensemble):
    """A user's own ensemble: least-squares boosting."""

    rate: float = 0.5
    shards_rows = property(lambda self: self.learner.shards_rows)

    def start(self, data, resumed):
        (X, _), total = data.features, data.task.total
        if resumed is not None:
            return resumed.offset, resumed.outputs(X)[:, 0]
        mean = total((data.weights * data.y).sum()) / total(data.weights.sum())
        return mean[None], jnp.full(len(X), mean)

    def step(self, state, index, data):
        (offset, fitted), (key, (X, features), y, weights, task) = state, data
        key = jax.random.fold_in(key, index)
        member = self.learner.fit(key, features, y - fitted, weights, task)
        fitted += self.rate * member.outputs(X)[:, 0]
        return (offset, fitted), je.EnsembleModel(member, vote_weights=self.rate)

    def finish(self, state, model):
        return model.replace(offset=state[0])
