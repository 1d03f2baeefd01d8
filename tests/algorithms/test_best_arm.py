"""LinGapE and FALinPE against plain NumPy, and against values from their authors' code."""

import numpy as np
import pytest
from scipy.stats import binom

import fedjax_bandits as fb
from benchmarks.baselines.plain_best_arm import ALGORITHMS

PULLS, AGENTS = 1200, 6


def check_problem():
    rng = np.random.default_rng(0)
    arms = rng.uniform(-1, 1, (200, 6, 5, 3))[0, 0] / np.sqrt(3)
    noise, agents = rng.normal(size=PULLS), rng.integers(AGENTS, size=PULLS)
    means = arms @ [0.6, -0.8, 0]
    return arms, means, means + 0.1 * noise[:, None], agents


def other_problem(seed):
    rng = np.random.default_rng(seed)
    arms = rng.uniform(-1, 1, (5, 3)) / np.sqrt(3)
    means = arms @ [-0.48, 0.6, 0.64]
    return arms, means, means + 0.1 * rng.normal(size=(PULLS, 5)), rng.integers(AGENTS, size=PULLS)


def play(algorithm, arms, means, rewards, agents, available=(True,) * 5):
    """Return what the plain versions do, and the whole run."""
    rows = (np.tile(arms, (PULLS, 1, 1)), rewards, np.tile(means, (PULLS, 1)))
    env = fb.envs.Recorded(*rows, np.tile(available, (PULLS, 1)))
    sizes = {"rounds": PULLS, "seeds": 1, "record": PULLS, "track": ["arms"]}
    run = fb.simulate(algorithm, env, fb.arrivals.Recorded(agents, AGENTS), **sizes).squeeze()
    played = [arm for arm in run["arms"].values.tolist() if arm >= 0]
    return (played, run["messages"][-1].sum().item(), run["answer"].item()), run


@pytest.mark.parametrize(
    ("algorithm", "counts", "messages"),
    [
        (fb.LinGapE(0.1), [31, 1, 1, 4, 34], 142),
        (fb.LinGapE(0.1, theta_norm=2), [93, 1, 1, 15, 96], 412),
        (fb.FALinPE(0.1), [109, 1, 1, 15, 114], 292),
        (fb.FALinPE(0.1, lazy=False), [109, 1, 1, 13, 105], 274),
    ],
)
def test_check_values(algorithm, counts, messages):
    (played, *rest), run = play(algorithm, *check_problem())
    assert (np.bincount(played).tolist(), *rest) == (counts, messages, 4)
    assert (run["stopping_pulls"], run["correct"]) == (sum(counts), True)
    if isinstance(algorithm, fb.FALinPE):
        assert run["scalars"][-1].sum() == messages * (9 + 3 + 1)


SETTINGS = [{}, {"epsilon": 0.1, "delta": 0.3, "ridge": 0.25, "theta_norm": 1.5}]


@pytest.mark.parametrize(
    ("name", "own"), [("LinGapE", {}), ("FALinPE", {}), ("FALinPE", {"lazy": False})]
)
def test_each_pull_is_that_of_the_plain_version(name, own):
    answers = []
    for seed in range(1, 9):
        arms, _, rewards, agents = problem = other_problem(seed)
        settings = SETTINGS[seed % 2] | own
        expected = ALGORITHMS[name](arms, rewards, agents, 0.1, **settings)
        assert play(getattr(fb, name)(0.1, **settings), *problem)[0] == expected
        answers.append(expected[2])
    assert len(set(answers)) > 3


@pytest.mark.slow
@pytest.mark.parametrize("gammas", [(0.2, 5.0), (3.0, 0.01), (0.045, 0.0)])
def test_so_it_is_with_other_triggers(gammas):
    arms, _, rewards, agents = problem = other_problem(2)
    settings = {"gamma1": gammas[0], "gamma2": gammas[1], "epsilon": 0.1}
    expected = ALGORITHMS["FALinPE"](arms, rewards, agents, 0.1, **settings)
    assert play(fb.FALinPE(0.1, **settings), *problem)[0] == expected


@pytest.mark.parametrize("name", ALGORITHMS)
def test_masked_arms_are_as_if_absent_and_a_copy_of_the_best_allows_a_stop(name):
    arms, means, rewards, agents = check_problem()
    kept = np.array([1, 2, 3])
    played, *rest = ALGORITHMS[name](arms[kept], rewards[:, kept], agents, 0.1)
    expected = (kept[played].tolist(), rest[0], kept[rest[1]])
    algorithm = getattr(fb, name)(0.1)
    found, run = play(algorithm, arms, means, rewards, agents, np.isin(range(5), kept))
    assert (found, run["correct"]) == (expected, True)

    assert play(algorithm, arms, means, rewards, agents, np.arange(5) == 2)[0][2] == 2
    copied = [0, 4, 2, 3, 4]
    assert play(algorithm, arms[copied], means[copied], rewards[:, copied], agents)[1]["correct"]


@pytest.mark.slow
def test_falinpe_over_links():
    def over(loss, delay):
        link = fb.links.chain(fb.links.Lossy(loss), fb.links.Delayed(delay))
        algorithm = fb.Networked(fb.FALinPE(0.1), up=link, down=link, buffer=32)
        return play(algorithm, *check_problem())

    arms, _, rewards, agents = check_problem()
    assert over(0.0, 0)[0] == ALGORITHMS["FALinPE"](arms, rewards, agents, 0.1)
    (played, _, answer), run = over(0.3, 10)
    assert (answer, run["lost"][-1].sum() > 0, len(played) > 240) == (4, True, True)
    # The opening needs no link. With no download after it, all agents keep to one arm.
    (played, _, answer), run = over(1.0, 0)
    assert (played[:5], len(set(played[5:])), answer) == ([0, 1, 2, 3, 4], 1, -1)


@pytest.mark.slow
def test_the_default_radius_covers_a_theta_that_is_far_longer_than_its_means():
    env = fb.envs.Pool.from_arrays([[[1, 0], [0.5, 0.1]]], [0.8, 5], noise_std=0.1)
    entries = {"default": fb.LinGapE(), "unit": fb.LinGapE(theta_norm=1)}
    result = fb.simulate(entries, env, fb.arrivals.Uniform(2), rounds=10**6, seeds=10, record=1)
    assert result["answer"].values.tolist() == [[1] * 10, [0] * 10]  # the means are 0.8 and 0.9


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize("algorithm", [fb.LinGapE, fb.FALinPE])
def test_answers_are_seldom_wrong_unless_the_noise_is_understated(algorithm):
    """The means are large, so that a radius for a theta of length 1 would stop too soon."""
    env = fb.envs.Pool.from_arrays(np.eye(3)[None], np.array([9.0, 9.5, 8.0]), noise_std=1.0)
    entries = {"default": algorithm(), "rash": algorithm(0.0, theta_norm=0.0)}
    result = fb.simulate(entries, env, fb.arrivals.Uniform(4), rounds=10**7, seeds=100, record=1)
    assert result["stopped"].all()
    default, rash = (~result["correct"]).sum("seed").values
    assert default <= binom.ppf(0.99, 100, 0.05) < rash


@pytest.mark.parametrize(
    "settings",
    [{"epsilon": -1}, {"delta": 1}, {"ridge": 0}, {"gamma1": 0}, {"gamma2": -1}, {"lazy": 1}],
)
def test_bad_settings_are_refused_by_name(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        fb.FALinPE(**settings)


def test_a_theta_for_each_arm_is_refused(compiles):
    env = fb.envs.Pool.from_arrays(np.ones((1, 3, 2)), np.ones((3, 2)), theta_per="arm")
    with pytest.raises(ValueError, match="one theta for all arms"):
        fb.simulate(fb.FALinPE(), env, fb.arrivals.Uniform(2), rounds=10)
    assert not compiles
