"""Fit every learner on two of scikit-learn's bundled tables, with the theory beside the results."""

import time

import jax
import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.model_selection import train_test_split

import analysis
import jaxens as je

MEMBERS = 101  # odd, so that two classes cannot tie
SINGLE_OR_BOOSTED = {
    "softmax": je.softmax(),
    "stump": je.stump(),
    "tree": je.tree(),
    "adaboost": je.adaboost(n_rounds=MEMBERS),
}
BAGGED = {
    "bagging(softmax)": je.bagging(je.softmax(), 25),
    "stump_forest": je.stump_forest(MEMBERS),
    "random_forest": je.random_forest(MEMBERS),
}
LEARNERS = SINGLE_OR_BOOSTED | BAGGED | {"extra_trees": je.extra_trees(MEMBERS)}


def timed_fit(learner, X, y):
    start = time.perf_counter()
    model = jax.block_until_ready(je.fit(learner, jax.random.key(0), X, y, progress=False))
    return model, time.perf_counter() - start


def fit_all(X, X_test, y, y_test):
    print(f"{'':18}{'accuracy':>9}{'first fit':>11}{'next fit':>11}{'out-of-bag error':>18}")
    models = {}
    for name, learner in LEARNERS.items():
        _, first = timed_fit(learner, X, y)
        model, warm = timed_fit(learner, X, y)
        accuracy = np.mean(np.asarray(je.predict(model, X_test)) == y_test)
        oob = f"{float(je.oob_error(model, X, y)):18.1%}" if name in BAGGED else ""
        print(f"{name:18}{accuracy:9.1%}{first:9.1f} s{1000 * warm:8.0f} ms{oob}", flush=True)
        models[name] = model
    return models


def compare_with_theory(models, X_test, y_test):
    print(f"\n{'':18}{'one member':>11}{'binomial':>10}{'most wrong':>12}{'vote':>8}  correlation")
    for name in ("stump_forest", "random_forest"):
        votes = np.asarray(je.member_predictions(models[name], X_test))
        report = analysis.diagnose(votes, y_test)
        binomial = analysis.ensemble_error(MEMBERS, report.member_error)
        most_wrong = np.mean((votes != y_test).sum(axis=0) > MEMBERS / 2)
        print(
            f"{name:18}{report.member_error:11.1%}{binomial:10.2g}{most_wrong:12.1%}"
            f"{report.observed_error:8.1%}{report.correlation:13.2f}"
        )
    bags = analysis.check_bootstrap(np.asarray(je.inbag_counts(models["random_forest"])))
    print(
        f"\nRows left out of a bag: {bags.observed_exclusion:.1%}; "
        f"(1 - 1/n)^n is {bags.expected_exclusion:.1%}."
    )


def main():
    print(
        "A first fit compiles, which takes seconds. The next one on a table of that size does not."
    )
    for title, load in (("Breast cancer", load_breast_cancer), ("Digits", load_digits)):
        X, y = load(return_X_y=True)
        print(f"\n{title}: {len(X):,} rows, {X.shape[1]} columns, {y.max() + 1} classes\n")
        X, X_test, y, y_test = train_test_split(X, y, test_size=0.25, stratify=y, random_state=0)
        compare_with_theory(fit_all(X, X_test, y, y_test), X_test, y_test)
    print(
        "\n'binomial' is the chance that most members are wrong on a row, if they erred"
        "\nindependently; 'most wrong' is how often they were. They differ because members err on"
        "\nthe same rows. With more than two classes wrong votes scatter, so the vote errs less."
    )


if __name__ == "__main__":
    main()
