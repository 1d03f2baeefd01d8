import numpy as np
import pytest
from scipy import stats

import fedjax_bandits as fb
from tests.simulation.small import SHARES_PROGRAMS, simulate

SPACE = {"alpha": stats.loguniform(0.01, 100), "beta": [0.1, 0.3, 1]}


def test_draws_follow_their_distributions_and_equal_their_labels():
    entries = fb.sample(fb.FedLinUCB(), 600, **SPACE)
    values = [label.values for label in entries]
    alphas, betas = ([own[name] for own in values] for name in SPACE)
    assert len(entries) == 600
    assert stats.kstest(alphas, SPACE["alpha"].cdf).pvalue > 0.01
    assert stats.chisquare(np.unique(betas, return_counts=True)[1]).pvalue > 0.01
    assert stats.spearmanr(alphas, betas).pvalue > 0.01
    for label, algorithm in entries.items():
        assert label == f"FedLinUCB(alpha={algorithm.alpha:g}, beta={algorithm.beta:g})"


def test_a_seed_keeps_its_draws_whatever_the_count_and_the_order():
    def drawn(count, seed=0, space=SPACE):
        return [label.values for label in fb.sample(fb.FedLinUCB(), count, seed=seed, **space)]

    assert drawn(3) == drawn(9)[:3] == drawn(3, space=dict(reversed(SPACE.items()))) != drawn(3, 1)


def test_rounding_keeps_a_narrow_distribution():
    narrow = stats.uniform(0.99999, 1e-5)
    drawn = [x.beta for x in fb.sample(fb.OFUL(), 100, beta=narrow).values()]
    assert 0.99999 < min(drawn) < max(drawn) < 1
    assert stats.kstest(drawn, narrow.cdf).pvalue > 0.01


@pytest.mark.skipif(not hasattr(stats, "Uniform"), reason="needs SciPy 1.15")
def test_scipys_newer_distributions_are_drawn_too():
    entries = fb.sample(fb.OFUL(), 5, beta=stats.Uniform(a=2, b=3))
    assert [2 < algorithm.beta < 3 for algorithm in entries.values()] == [True] * 5


def test_lists_and_whole_numbers_are_drawn_without_repeats():
    grid = {"alpha": [1, 2, 3], "beta": [1, 2]}
    assert set(fb.sample(fb.FedLinUCB(), 6, "F", **grid)) == set(
        fb.sweep(fb.FedLinUCB(), "F", **grid)
    )
    crowds = fb.sample(fb.arrivals.Uniform(2), 3, name="U", agents=stats.randint(2, 5))
    assert sorted(crowds) == ["U(agents=2)", "U(agents=3)", "U(agents=4)"]


@SHARES_PROGRAMS
def test_it_is_a_sweep_in_the_result():
    entries = fb.sample(fb.OFUL(), 3, beta=stats.loguniform(0.1, 10))
    result = simulate(entries, seeds=2)
    assert result["family"].values.tolist() == ["OFUL"] * 3
    assert result["beta"].values.tolist() == [algorithm.beta for algorithm in entries.values()]


@pytest.mark.parametrize(
    ("count", "settings", "message"),
    [
        (0, SPACE, "count must be an integer"),
        (10**9, SPACE, "at most 100,000"),
        (2, {}, "needs a setting"),
        (2, {"alpha": 0.5}, "a list, or a frozen SciPy distribution"),
        (2, {"alpha": []}, "alpha must be a list"),
        (2, {"alpha": stats.loguniform}, "cannot draw alpha"),
        (2, {"alpha": stats.uniform(0, -1)}, "cannot draw alpha"),
        (2, {"alpha": stats.norm(-9)}, "alpha must be"),
        (2, {"alfa": [1, 2]}, "did you mean 'alpha'"),
        (3, {"alpha": [1, 2, 2]}, "only 2 different entries"),
        (3, {"alpha": stats.randint(1, 3)}, "only 2 different entries"),
        (2, {**SPACE, "seed": -1}, "seed must be"),
    ],
)
def test_sample_refuses(count, settings, message):
    with pytest.raises(ValueError, match=message):
        fb.sample(fb.FedLinUCB(), count, **settings)


def test_its_arguments_may_be_given_by_name():
    entries = fb.sample(algorithm=fb.FedLinUCB(), count=2, name="F", alpha=[1, 2])
    assert sorted(entries) == ["F(alpha=1)", "F(alpha=2)"]
