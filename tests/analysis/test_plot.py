import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import analysis as an


@pytest.fixture
def ax():
    return Figure().subplots()


def test_error_against_rate(ax):
    assert an.plot.error_against_rate([1, 3], ax=ax) is ax
    r, error = ax.lines[1].get_data()
    np.testing.assert_allclose(error, 3 * r**2 - 2 * r**3)


def test_the_losing_tail_is_its_own_patch(ax):
    assert an.plot.wrong_votes(10, 0.25, ax=ax) is ax
    tail = next(patch for patch in ax.patches if patch.get_label().startswith("vote is wrong"))
    np.testing.assert_allclose(tail.get_data().values, stats.binom.pmf(range(6, 11), 10, 0.25))
    assert tail.get_data().edges[0] == 5.5


@pytest.mark.parametrize(("K", "formulas"), [(2, 2), (3, 0)])
def test_formulas_are_drawn_for_two_classes_only(ax, K, formulas):
    rng = np.random.default_rng(0)
    report = an.diagnose(rng.integers(K, size=(9, 50)), rng.integers(K, size=50))
    assert an.plot.error_against_members(report, ax=ax) is ax
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), report.curve[::2])
    assert sum(line.get_label().startswith("formula") for line in ax.lines) == formulas


@pytest.mark.parametrize("held_out", [False, True])
def test_the_legend_claims_held_out_rows_only_if_told(ax, held_out):
    an.plot.error_against_members(an.diagnose([[0, 1]] * 3, [0, 0], held_out=held_out), ax=ax)
    assert ("held-out" in ax.lines[0].get_label()) == held_out


def test_exclusion_against_rows(ax):
    assert an.plot.exclusion_against_rows(50, ax=ax) is ax
    n, chance = ax.lines[0].get_data()
    np.testing.assert_allclose(chance, (1 - 1 / n) ** n)
