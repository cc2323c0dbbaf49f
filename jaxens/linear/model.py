"""Linear models: the fitted one, and the pieces for a training loop of your own."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxens.core import inputs, precision, settings
from jaxens.core.arrays import is_traced, matmul
from jaxens.core.precision import standard_promotion
from jaxens.core.protocol import Model
from jaxens.core.records import static
from jaxens.core.status import Fault, blank_unless, first_fault, ok, raise_for
from jaxens.linear.objective import cross_entropies, objective, rounding
from jaxens.run.prediction import read_rows

FAR_ORIGIN = 32.0  # Terms of this size cancel with an error of a few millionths.
LARGEST_TERM = 2048.0  # In float32, larger ones that cancel blur a probability's fourth digit.
CANCELS = (
    "this logistic regression sums large terms that cancel, which float32 would blur; convert it "
    "with jax_enable_x64 on, or subtract each column's mean and fit it again"
)


class Params(Model):
    """Coefficients and intercepts and nothing else, so that `jax.grad` and optax take them.

    Attributes:
        coef: (p, K) coefficients.
        intercept: (K,) intercepts.
    """

    coef: Array
    intercept: Array
    # Not fields, so that a checkpoint of these parameters holds only the two arrays.
    status: ClassVar[None] = None  # type: ignore[misc]
    signature: ClassVar[None] = None  # type: ignore[misc]

    def for_prediction(self) -> Self:
        """There is nothing to drop."""
        return self

    def outputs(self, X: Array) -> Array:
        """Map (n, p) rows to (n, K) class probabilities."""
        return _probabilities(self, X)


class SoftmaxModel(Model):
    """A fitted softmax regression.

    Attributes:
        coef: (p, K) coefficients, in the units of X.
        intercept: (K,) intercepts.
        loss: The objective: the weighted sum of cross-entropies, plus the penalty.
        steps: How many steps the optimiser took.
        converged: Whether it reached the optimum, within `tol`.
        default_solver: False if the caller chose the optimiser.
        centre: (p,) a point among the training rows. Measured from it, offsets cancel nothing.
        centre_logits: (K,) its logits, which `centre @ coef + intercept` gives only to rounding.
    """

    coef: Array
    intercept: Array
    loss: Array
    steps: Array
    converged: Array
    default_solver: bool = static(default=True)
    centre: Array | None = None
    centre_logits: Array | None = None

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed. New parameters void `centre_logits`."""
        if changes.keys() & {"coef", "intercept"}:
            changes = {"centre": None, "centre_logits": None} | changes
        return super().replace(**changes)

    def wide_intercept(self) -> np.ndarray:
        """Return the intercepts in float64, with the digits that a large offset in X calls for."""
        if self.centre is None:
            return np.array(self.intercept, np.float64)
        centre, coef = np.asarray(self.centre, np.float64), np.asarray(self.coef, np.float64)
        return np.asarray(self.centre_logits) - centre @ coef

    def check_rows(self, X: Any) -> None:
        """Refuse rows on which float32 would keep a converted model from agreeing."""
        if self.centre is None:
            with np.errstate(over="ignore", invalid="ignore"):
                if _cancels(jax.device_get(self), np.asarray(X), np).any():
                    raise ValueError(CANCELS)

    def outputs(self, X: Array) -> Array:
        """Map (n, p) rows to (n, K) class probabilities."""
        return self.blank_blurred(X, _probabilities(self, X))

    def blank_blurred(self, X: Array, result: Array) -> Array:
        """Give NaN for the rows that `check_rows` would refuse."""
        if self.centre is not None:
            return result
        return blank_unless(~_cancels(self, X, jnp)[..., None], result)

    def describe(self, names: Sequence[str]) -> str:
        """Give the coefficients as a table, with a line for each column of X."""
        labels = ["", "(intercept)", *names]
        cells = [[f"class {k}" for k in range(len(self.intercept))]]
        cells += [[f"{v:.5g}" for v in row] for row in np.vstack([self.intercept, self.coef])]
        width = max(map(len, labels))
        lines = [
            label.ljust(width) + "".join(cell.rjust(13) for cell in row)
            for label, row in zip(labels, cells, strict=True)
        ]
        outcome = "converged" if self.converged else "stopped short"
        title = f"softmax regression: loss {self.loss:.6g}, {outcome} after {self.steps} steps"
        return "\n".join([title, *lines])

    def caveat(self) -> str | None:
        """Say if the default solver stopped short, or the caller's optimiser diverged."""
        if not self.default_solver:
            if all(np.isfinite(np.asarray(a)).all() for a in (self.coef, self.intercept)):
                return None
            return "softmax diverged and predicts NaN; lower the optimizer's learning rate"
        short = ~np.asarray(self.converged)
        if not short.any():
            return None
        share = f" in {short.sum()} of {short.size} fits" if short.size > 1 else ""
        return (
            f"softmax stopped short of the optimum{share}, after "
            f"{np.asarray(self.steps)[short].max()} steps; raise max_steps or l2, or turn on "
            "jax_enable_x64"
        )


@standard_promotion()
def _cancels(model: SoftmaxModel, X: Any, xp: Any) -> Any:
    """Flag the rows whose logits, in a converted model, are small differences of large terms."""
    size = (abs(X) @ abs(model.coef).max(axis=1))[..., None]
    scores = X @ model.coef + xp.expand_dims(model.intercept, tuple(range(X.ndim - 1)))
    # A row that is merely far out has a margin that its rounding cannot close.
    close = scores > scores.max(axis=-1, keepdims=True) - (10 + 1e-6 * size)
    converted = xp.isnan(model.loss) & (model.coef.dtype == np.float32)
    return converted & ((close & (size > LARGEST_TERM)).sum(axis=-1) > 1)


def _probabilities(params: Params | SoftmaxModel, X: Array) -> Array:
    scores = _logits(params, X)
    largest = jnp.finfo(scores.dtype).max / 2  # A logit that overflows still names the class.
    return jax.nn.softmax(jnp.clip(scores, -largest, largest))


@standard_promotion()
def _logits(params: Params | SoftmaxModel, X: Array) -> Array:
    inputs.require_width(X, params.coef.shape[0])
    base, batch = params.intercept, range(X.ndim - 1)
    if isinstance(params, SoftmaxModel) and params.centre is not None:
        centre, base = _origin(params, params.centre, params.centre_logits)
        X = X - jnp.expand_dims(centre, batch)
    return matmul(X, params.coef) + jnp.expand_dims(base, batch)


def _origin(model: SoftmaxModel, centre: Array, centre_logits: Any) -> tuple[Array, Array]:
    """Return the point to measure rows from, and its logits: the centre, if 0 is far away."""
    terms = centre[:, None] * model.coef
    size = jnp.abs(terms).sum(axis=0).max()
    # Parameters that were edited without `replace` no longer agree with `centre_logits`.
    mismatch = jnp.abs(terms.sum(axis=0) + model.intercept - centre_logits).max()
    use = (size > FAR_ORIGIN) & (mismatch <= 2 * rounding(size) * size)
    return jnp.where(use, centre, 0), jnp.where(use, centre_logits, model.intercept)


def init(n_features: int, n_classes: int) -> Params:
    """Return parameters of zero, which give every class the same probability.

    Args:
        n_features: The number of columns, p.
        n_classes: The number of classes, K.
    """
    p = settings.whole("n_features", n_features, most=inputs.MAX_FEATURES)
    K = settings.whole("n_classes", n_classes, most=inputs.MAX_CLASSES)
    return Params(jnp.zeros((p, K)), jnp.zeros(K))


def logits(params: Params | SoftmaxModel, X: ArrayLike) -> Array:
    """Return `X @ coef + intercept`: (..., K) for rows of shape (..., p)."""
    X = read_rows(params, X)
    if isinstance(params, Params):
        return _logits(params, X)
    if not is_traced((params, X)):
        params.check_rows(X)
    return blank_unless(ok(params), params.blank_blurred(X, _logits(params, X)))


def loss(
    params: Params | SoftmaxModel,
    X: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    l2: ArrayLike = 0.0,
) -> Array:
    """Return the weighted sum of cross-entropies, plus `l2`/2 times the squared coefficients.

    This is what `softmax` minimises. It is a sum, so a minibatch of b of the n rows takes
    `l2 * b / n`.

    Args:
        params: What `init` gave, or a fitted model.
        X: (n, p) rows.
        y: (n,) labels from 0 to K - 1.
        weights: (n,) row weights. A weight of 0 leaves the row out, whatever it holds.
        l2: The strength of the penalty. Intercepts are free.

    Returns:
        A scalar. Under a trace, bad values give NaN.

    Raises:
        ValueError: For bad shapes and, outside a trace, bad values.

    Examples:
        >>> round(float(loss(init(1, 2), [[0.0], [1.0]], [0, 1])), 4)  # 2 ln 2
        1.3863
    """
    X = inputs.table(read_rows(params, X))
    n_rows = np.shape(X)[0]
    y = precision.floats(inputs.per_row("y", y, n_rows))
    weights = np.ones(n_rows, np.float32) if weights is None else weights
    weights = precision.floats(inputs.per_row("weights", weights, n_rows))
    value, status = _loss_and_status(params, X, y, weights, settings.real("l2", l2))
    if not is_traced(status):
        raise_for(status)
    return value


def bad_setting(value: Any) -> Array:
    """Flag a number, perhaps traced, that is negative or not finite."""
    return ~(jnp.isfinite(value) & (value >= 0))


@jax.jit
@standard_promotion()
def _loss_and_status(
    params: Params | SoftmaxModel, X: Array, y: Array, weights: Array, l2: Array
) -> tuple[Array, Array]:
    live = weights > 0
    is_label = y[:, None] == jnp.arange(params.coef.shape[1], dtype=y.dtype)[None]
    status = first_fault(
        {
            Fault.WEIGHTS: bad_setting(weights).any(),
            Fault.LABELS: (live & ~is_label.any(axis=1)).any(),
            Fault.NOT_FINITE: (live[:, None] & ~jnp.isfinite(X)).any(axis=0),
            Fault.SETTING: bad_setting(l2),
        }
    )
    # A row of weight 0 keeps its values, and so its derivative by weight, unless they overflow.
    finite = jnp.isfinite(X)
    scores = logits(params, jnp.where(finite, X, 0))
    usable = finite.all(axis=1) & jnp.isfinite(jnp.ptp(scores, axis=1)) & is_label.any(axis=1)
    scores = jnp.where((live | usable)[None], scores.T, 0)
    entropies = cross_entropies(scores[1:], jnp.argmax(is_label, axis=1) - 1, scores[0])
    value = objective(entropies, jnp.where(live | usable, weights, 0), params.coef, l2)
    return blank_unless(status == 0, value), status
