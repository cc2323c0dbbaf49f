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


class StoppedShort(str):
    """The warning that the default solver did not reach the optimum."""


class _Linear(Model):
    coef: Array
    intercept: Array

    @property
    def n_features(self) -> int:
        """The number of columns."""
        return self.coef.shape[-2]

    def outputs(self, X: Array) -> Array:
        """Map (n, p) rows to (n, K) class probabilities."""
        scores = self._logits(X)
        largest = jnp.finfo(scores.dtype).max / 2  # A logit that overflows still names the class.
        return jax.nn.softmax(jnp.clip(scores, -largest, largest))

    @standard_promotion()
    def _logits(self, X: Array) -> Array:
        inputs.require_width(X, self.n_features)
        return matmul(X, self.coef) + jnp.expand_dims(self.intercept, range(X.ndim - 1))


class Params(_Linear):
    """Coefficients and intercepts and nothing else, so that `jax.grad` and optax take them.

    Attributes:
        coef: (p, K) coefficients.
        intercept: (K,) intercepts.
    """

    # Not fields, so that a checkpoint of these parameters holds only the two arrays.
    status: ClassVar[None] = None  # type: ignore[misc]
    signature: ClassVar[None] = None  # type: ignore[misc]

    def for_prediction(self) -> Self:
        return self


class SoftmaxModel(_Linear):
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
            model, X = jax.device_get(self), np.asarray(X)
            with np.errstate(over="ignore", invalid="ignore"):
                if model._cancels(X, X @ model.coef + model.intercept, np).any():
                    raise ValueError(CANCELS)

    @standard_promotion()
    def _logits(self, X: Array) -> Array:
        if self.centre is None or self.centre_logits is None:
            scores = super()._logits(X)
            return blank_unless(~self._cancels(X, scores, jnp)[..., None], scores)
        inputs.require_width(X, self.n_features)
        # Rows are measured from the centre if 0 is far away.
        terms = self.centre[:, None] * self.coef
        size = jnp.abs(terms).sum(axis=0).max()
        # Parameters that were edited without `replace` no longer agree with `centre_logits`.
        mismatch = jnp.abs(terms.sum(axis=0) + self.intercept - self.centre_logits).max()
        use = (size > FAR_ORIGIN) & (mismatch <= 2 * rounding(size) * size)
        origin = jnp.expand_dims(jnp.where(use, self.centre, 0), range(X.ndim - 1))
        at_origin = jnp.where(use, self.centre_logits, self.intercept)
        return Params(self.coef, at_origin)._logits(X - origin)

    def _cancels(self, X: Any, scores: Any, xp: Any) -> Any:
        """Flag the rows whose logits, in a converted model, are small differences of big terms."""
        size = (abs(X) @ abs(self.coef).max(axis=1))[..., None]
        # A row that is merely far out has a margin that its rounding cannot close.
        close = scores > scores.max(axis=-1, keepdims=True) - (10 + 1e-6 * size)
        converted = xp.isnan(self.loss) & (self.coef.dtype == np.float32)
        return converted & ((close & (size > LARGEST_TERM)).sum(axis=-1) > 1)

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
        return StoppedShort(
            f"softmax stopped short of the optimum{share}, after "
            f"{np.asarray(self.steps)[short].max()} steps; raise max_steps or l2, or turn on "
            "jax_enable_x64"
        )


def init(n_features: int, n_classes: int) -> Params:
    """Return parameters of zero, which give every class the same probability.

    Examples:
        >>> je.linear.init(4, 3).coef.shape
        (4, 3)
    """
    p = settings.whole("n_features", n_features, most=inputs.MAX_FEATURES)
    K = settings.whole("n_classes", n_classes, most=inputs.MAX_CLASSES)
    return Params(jnp.zeros((p, K)), jnp.zeros(K))


def logits(params: Params | SoftmaxModel, X: ArrayLike) -> Array:
    """Return `X @ coef + intercept`: (..., K) for rows of shape (..., p).

    Examples:
        >>> je.linear.logits(je.linear.init(4, 3), X[0]).tolist()
        [0.0, 0.0, 0.0]
    """
    X = read_rows(params, X)
    if not is_traced((params, X)):
        params.check_rows(X)
    scores = params._logits(X)
    return scores if isinstance(params, Params) else blank_unless(ok(params), scores)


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
        >>> round(float(je.linear.loss(je.linear.init(4, 3), X, y)), 2)  # 128 ln 3
        140.62
    """
    X = inputs.table(read_rows(params, X))
    n_rows = np.shape(X)[0]
    y = precision.floats(inputs.per_row("y", y, n_rows))
    weights = np.ones(n_rows, np.float32) if weights is None else weights
    weights = precision.floats(inputs.per_row("weights", weights, n_rows))
    value, status = _loss_and_status(params, X, y, weights, settings.real("l2", l2))
    raise_for(status)
    return value


def bad_setting(value: Any) -> Array:
    """Flag a number, perhaps traced, that is negative or not finite."""
    return ~(jnp.isfinite(value) & (value >= 0))


@jax.jit
@standard_promotion()
def _loss_and_status(params: _Linear, X: Array, y: Array, weights: Array, l2: Array) -> Any:
    live, finite = weights > 0, jnp.isfinite(X)
    is_label = y[:, None] == jnp.arange(params.coef.shape[1], dtype=y.dtype)[None]
    faults = {
        Fault.WEIGHTS: bad_setting(weights).any(),
        Fault.LABELS: (live & ~is_label.any(axis=1)).any(),
        Fault.NOT_FINITE: (live[:, None] & ~finite).any(axis=0),
        Fault.SETTING: bad_setting(l2),
    }
    status = first_fault(faults)
    # A row of weight 0 keeps its values, and so its derivative by weight, unless they overflow.
    scores = params._logits(jnp.where(finite, X, 0))
    usable = finite.all(axis=1) & jnp.isfinite(jnp.ptp(scores, axis=1)) & is_label.any(axis=1)
    scores = jnp.where((live | usable)[None], scores.T, 0)
    entropies = cross_entropies(scores[1:], jnp.argmax(is_label, axis=1) - 1, scores[0])
    value = objective(entropies, jnp.where(live | usable, weights, 0), params.coef, l2)
    return blank_unless(ok(params) & (status == 0), value), status
