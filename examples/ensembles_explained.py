"""The theory of ensembles beside simulations: the figures of docs/ensembles-explained.md.

It prints every figure. Given a folder, it also writes the pictures there.
"""

import argparse
import itertools
import math
from fractions import Fraction
from pathlib import Path

import jax
import numpy as np
from matplotlib import pyplot
from PIL import Image
from scipy import integrate, special, stats

import analysis
import jaxens as je

KEY = jax.random.key(0)
MEMBERS = 201  # odd, so that two classes cannot tie
COLUMNS = 20
DISTANCE = 2  # from each cloud's centre to the best boundary, in standard deviations
TRIALS = 100_000


def two_clouds(rng, n):
    """Breiman's twonorm: unit Gaussians that every column tells apart equally badly."""
    y = rng.integers(2, size=n)
    return rng.normal(size=(n, COLUMNS)) + (2 * y[:, None] - 1) * DISTANCE / COLUMNS**0.5, y


def train_and_test(rng):
    return *two_clouds(rng, 2000), *two_clouds(rng, 20_000)


def panels(count, width=9.0):
    return pyplot.subplots(1, count, figsize=(width, 3.4), layout="constrained")


def show(header, rows):
    """Print a Markdown table."""
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(row), "|")


def compare(*figures):
    """Print (name, theory, simulation) triples, which must agree within a tenth."""
    show(["", "Theory", "Simulation"], [(name, f"{a:.4f}", f"{b:.4f}") for name, a, b in figures])
    for name, theory, simulation in figures:
        assert math.isclose(theory, simulation, rel_tol=0.1), name


def softmax(rng):
    (X, y), (X_test, y_test) = two_clouds(rng, TRIALS), two_clouds(rng, TRIALS)
    model = je.fit(je.softmax(), KEY, X, y)
    # In class 1 the true log odds are normal, with mean 2 d^2 and standard deviation 2 d.
    log_odds = stats.norm(2 * DISTANCE**2, 2 * DISTANCE)
    least_entropy = log_odds.expect(lambda z: -special.log_expit(z))
    compare(
        ("Coefficient", 2 * DISTANCE / COLUMNS**0.5, np.diff(model.coef).mean()),
        ("Cross-entropy", least_entropy, je.linear.loss(model, X_test, y_test) / len(y_test)),
        ("Error", log_odds.cdf(0), np.mean(je.predict(model, X_test) != y_test)),
    )

    figure, (left, right) = panels(2)
    z, edges = np.linspace(-6, 6, 200), np.linspace(-6, 6, 17)
    gaps = np.diff(je.linear.logits(model, X_test))[:, 0]
    shares = stats.binned_statistic(gaps, y_test, bins=edges).statistic
    left.plot(z, special.expit(z), label="softmax")
    left.plot((edges[1:] + edges[:-1]) / 2, shares, "k.", label="share of test rows")
    left.set(xlabel="score of class 1 minus score of class 0", ylabel="probability of class 1")
    left.legend()
    claims = np.linspace(0.02, 0.98, 97)
    for p in (0.2, 0.5, 0.9):
        right.plot(claims, -p * np.log(claims) - (1 - p) * np.log1p(-claims), label=f"p = {p}")
        happened = rng.random((TRIALS, 1)) < p
        losses = -np.log(np.where(happened, claims[::8], 1 - claims[::8]))
        (dots,) = right.plot(claims[::8], losses.mean(axis=0), "k.")
    dots.set_label("simulated")
    right.set(xlabel="claimed probability, q", ylabel="mean cross-entropy", ylim=(0, 2.5))
    right.legend(loc="upper center")
    return figure


def bias_and_variance(rng):
    grid, noise = np.linspace(0, 2 * np.pi, 200)[:, None], 0.3
    truth, x = np.sin(grid[:, 0]), rng.uniform(0, 2 * np.pi, size=(200, 60, 1))
    tables = list(zip(x, np.sin(x[..., 0]) + noise * rng.normal(size=x.shape[:2]), strict=True))
    figure, axes = panels(3)
    rows, keys = [], jax.random.split(KEY, len(tables))
    for ax, name, depth in zip(axes, ("stump", "tree"), (1, None), strict=False):
        learner = je.bagging(je.tree(max_depth=depth, task="regression"), 50)
        models = (je.fit(learner, key, *table) for key, table in zip(keys, tables, strict=True))
        fits = np.stack([je.member_predictions(model, grid) for model in models])
        for label, members in ((f"One {name}", fits[:, :1]), (f"50 bagged {name}s", fits)):
            split = analysis.bias_variance(members, truth, loss="squared")
            terms = split.bias, split.variance, split.diversity, split.loss
            rows.append([label, *(f"{term:.3f}" for term in terms)])
        ax.plot(grid, fits[:3, 0].T, color="C1", linewidth=0.8, label=["one", "_", "_"])
        ax.plot(grid, fits[:3].mean(axis=1).T, "C0", linewidth=1, label=["50 bagged", "_", "_"])
        ax.plot(grid, truth, "k--", label="truth")
        ax.set(title=f"{name.capitalize()}s, on three samples", xlabel="x", ylim=(-1.7, 1.7))
    axes[0].legend()
    show(["", "Squared bias", "Variance", "Diversity", "Squared error"], rows)

    # The formula is told about two trees, and has to predict the rest.
    one, two = (fits[:, :T].mean(axis=1).var(axis=0).mean() for T in (1, 2))
    correlation, sizes = 2 * two / one - 1, np.array([1, 2, 3, 5, 10, 20, 50])
    theory = analysis.variance_of_mean(one, sizes, correlation=correlation)
    measured = [fits[:, :T].mean(axis=1).var(axis=0).mean() for T in sizes]
    print(f"\nTwo trees have a correlation of {correlation:.2f}.\n")
    compare(("Variance of the mean of 50 trees", theory[-1], measured[-1]))
    axes[2].plot(sizes, theory, label=f"correlation {correlation:.2f}")
    axes[2].plot(sizes, analysis.variance_of_mean(one, sizes), "C2--", label="independent")
    axes[2].plot(sizes, measured, "k.", label="simulated")
    axes[2].set(title="Variance of the mean", xlabel="trees", xscale="log", ylim=(0, None))
    axes[2].xaxis.set_major_formatter("{x:g}")
    axes[2].legend()
    return figure


def three_voters(rng):
    r = Fraction(1, 4)
    wrong = rng.random((TRIALS, 3)) < float(r)
    rows = []
    for outcome in sorted(itertools.product((False, True), repeat=3), key=sum):
        chance = math.prod(r if erred else 1 - r for erred in outcome)
        words = ["wrong" if erred else "right" for erred in (*outcome, sum(outcome) >= 2)]
        seen = (wrong == outcome).all(axis=1).mean()
        rows.append([*words, f"{chance} = {float(chance):.4f}", f"{seen:.4f}"])
    show(["A", "B", "C", "Majority", "Theory", "Simulation"], rows)
    error = analysis.ensemble_error(3, r)
    print()
    compare((f"The majority is wrong: {error}", float(error), np.mean(wrong.sum(axis=1) >= 2)))

    figure, (left, right) = panels(2)
    analysis.plot.wrong_votes(11, 0.3, ax=left)
    counts = (rng.random((TRIALS, 11)) < 0.3).sum(axis=1)
    left.plot(np.bincount(counts) / TRIALS, "k.", label="simulated")
    left.legend()
    sizes, rates = (1, 3, 11, 101), np.linspace(0.05, 0.95, 10)
    analysis.plot.error_against_rate(sizes, ax=right)
    for T in sizes:
        lost = [np.mean((rng.random((10_000, T)) < rate).sum(axis=1) > T / 2) for rate in rates]
        right.plot(rates, lost, "k.")
    return figure


def left_out(rng):
    X, y = two_clouds(rng, 2000)
    sizes, shares = np.array([2, 3, 5, 10, 100, 2000]), []
    for n in sizes:
        # Weights of 0 shorten the table and keep its shape, so that nothing compiles again.
        model = je.fit(je.stump_forest(5000), KEY, X, y, weights=np.arange(2000) < n, n_classes=2)
        shares.append(np.mean(np.asarray(je.inbag_counts(model))[:, :n] == 0))
    names = [f"n = {n:,}" for n in sizes]
    compare(*zip(names, analysis.exclusion_probability(sizes), shares, strict=True))

    figure, ax = panels(1, width=5.5)
    analysis.plot.exclusion_against_rows(2000, ax=ax)
    ax.plot(sizes, shares, "ko", fillstyle="none", label="in 5,000 bags")
    ax.legend(loc="lower right")
    return figure


def stump_forest(rng):
    X, y, X_test, y_test = train_and_test(rng)
    learners = {"Bagged stumps": je.bagging(je.stump(), MEMBERS, vote="hard")}
    learners["Stump forest"] = je.stump_forest(MEMBERS)
    figure, (left, right) = panels(2)
    rows, reports = [], []
    for index, (name, learner) in enumerate(learners.items()):
        model = je.fit(learner, KEY, X, y)
        report = analysis.diagnose(je.member_predictions(model, X_test), y_test)
        # A stump's whole importance lies on the column that it splits.
        each = [je.feature_importances(je.member(model, t)) for t in range(MEMBERS)]
        uses = np.bincount(np.argmax(each, axis=1), minlength=COLUMNS)
        same_column = uses @ (uses - 1) / (MEMBERS * (MEMBERS - 1))
        errors = report.member_error, report.correlated_error, report.observed_error
        rows.append([name, f"{same_column:.2f}", f"{report.correlation:.2f}"])
        rows[-1] += [f"{error:.1%}" for error in errors]
        reports.append(report)
        left.bar(np.arange(COLUMNS) + 0.8 + 0.4 * index, np.sort(uses)[::-1], 0.4, label=name)
        sizes = np.arange(1, MEMBERS + 1, 2)
        right.plot(sizes, report.curve[::2], color=f"C{index}", label=name)
        theory = analysis.ensemble_error(sizes, report.member_error, correlation=report.correlation)
        right.plot(sizes, theory, "--", color=f"C{index}", label="formula, with its correlation")
    show(["", "Same column", "Correlation", "One stump", "Vote, formula", "Vote, measured"], rows)
    print(f"\nThe best stump errs on {stats.norm.cdf(-DISTANCE / COLUMNS**0.5):.1%}.")
    assert reports[1].correlation < reports[0].correlation

    left.set(xlabel="columns, most used first", ylabel="stumps that split on it")
    left.locator_params(axis="x", integer=True)
    left.legend()
    right.set(xlabel="members", ylabel="error of the hard vote", xscale="log", ylim=(0, None))
    right.xaxis.set_major_formatter("{x:g}")
    right.legend(loc="lower left")
    return figure


def error_curve(rng):
    X, y, X_test, y_test = train_and_test(rng)
    model = je.fit(je.random_forest(MEMBERS), KEY, X, y)
    report = analysis.diagnose(je.member_predictions(model, X_test), y_test)
    print(report)
    figure, ax = panels(1, width=6.5)
    analysis.plot.error_against_members(report, ax=ax)
    ax.set_title("A random forest's trees err on the same rows")
    ax.yaxis.set_major_formatter("{x:.0%}")
    ax.locator_params(axis="y", nbins=4)
    return figure


RADIUS = (2 / np.pi) ** 0.5  # The disc covers half of the square from -1 to 1.


def disc(rng, n):
    X = rng.uniform(-1, 1, size=(n, 2))
    return X, np.hypot(*X.T) < RADIUS


def after_each_round(model, X):
    """Return AdaBoost's (rounds, n) answers for two classes."""
    signs = 2 * np.asarray(je.member_predictions(model, X)) - 1
    return np.cumsum(np.asarray(model.vote_weights)[:, None] * signs, axis=0) > 0


def adaboost(rng):
    (X, y), (X_test, y_test) = disc(rng, 1000), disc(rng, 20_000)
    model = je.fit(je.adaboost(n_rounds=1000), KEY, X, y)
    bound = analysis.adaboost_bound(model.errors, cumulative=True)
    train = (after_each_round(model, X) != y).mean(axis=1)
    test = (after_each_round(model, X_test) != y_test).mean(axis=1)
    curves = {"bound": bound, "training error": train, "test error": test}
    rows = [[f"{t:,}", *(f"{c[t - 1]:.1%}" for c in curves.values())] for t in (1, 10, 100, 1000)]
    show(["Rounds", *map(str.capitalize, curves)], rows)
    assert (train <= bound).all()

    figure, ax = panels(1, width=5.5)
    for (name, curve), style in zip(curves.items(), ("--", "-", "-"), strict=True):
        ax.plot(np.arange(1, len(curve) + 1), curve, style, label=name)
    ax.set(xlabel="rounds", ylabel="share of rows", xscale="log", ylim=(0, 1))
    ax.xaxis.set_major_formatter("{x:,g}")
    ax.legend()
    return figure


def boundary(rng):
    (X, y), (X_test, y_test) = disc(rng, 1000), disc(rng, 20_000)
    model = je.fit(je.adaboost(n_rounds=1000), KEY, X, y)
    errors = (after_each_round(model, X_test) != y_test).mean(axis=1)
    # The best stump says "inside" everywhere but in one margin where the disc is the minority.
    cut = (RADIUS**2 - 1 / 4) ** 0.5
    cap = integrate.quad(lambda x: 2 * (RADIUS**2 - x**2) ** 0.5, cut, RADIUS)[0]
    compare(("Error of the best stump", 1 / 2 - (2 * (1 - cut) - 2 * cap) / 4, errors[0]))

    figure, axes = panels(3)
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 150)] * 2), axis=-1)
    answers = after_each_round(model, grid.reshape(-1, 2)).reshape(-1, *grid.shape[:2])
    for ax, t in zip(axes, (1, 10, 1000), strict=True):
        ax.imshow(answers[t - 1], extent=(-1, 1, -1, 1), origin="lower", cmap="Blues", vmax=2.5)
        ax.add_patch(pyplot.Circle((0, 0), RADIUS, fill=False, linestyle="--"))
        ax.set(title=f"{t:,} stump{'s' * (t > 1)}: error {errors[t - 1]:.1%}", xticks=[], yticks=[])
    return figure


LESSONS = [
    softmax,
    bias_and_variance,
    three_voters,
    left_out,
    stump_forest,
    error_curve,
    boundary,
    adaboost,
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="where to write the pictures")
    folder = parser.parse_args().folder
    for lesson in LESSONS:
        name = lesson.__name__.replace("_", "-")
        print(f"\n## {name}\n")
        figure = lesson(np.random.default_rng(0))
        figure.canvas.draw()
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            # A palette makes the file a third of the size.
            picture = Image.fromarray(np.asarray(figure.canvas.buffer_rgba())).convert("RGB")
            picture.quantize(128).save(folder / f"{name}.png", optimize=True)
        pyplot.close(figure)


if __name__ == "__main__":
    pyplot.switch_backend("agg")
    main()
