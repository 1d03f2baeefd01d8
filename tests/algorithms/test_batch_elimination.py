"""DisBE-LUCB, DecBE-LUCB and BatchLinUCB-DG against NumPy, at their edges, and on bad settings."""

import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fedjax_bandits as fb
from tests.algorithms import plain_batches as plain
from tests.algorithms.batch_parts import (
    AGENTS,
    ARMS,
    DIM,
    ROUNDS,
    SETS,
    assert_drawn_from,
    batch_grid,
    play,
    scripted,
)

pytestmark = pytest.mark.usefixtures("no_edits")
FIGURE_1 = {"dim": 4, "arms": 20, "rounds": 100_000}


@pytest.fixture(autouse=True, scope="module")
def float64():
    with jax.enable_x64():
        yield


def learners_of(run):
    """Return a row for each agent, or one for all where they agree."""
    agents = run.state.agents
    return (
        agents.learner if agents.finished.ndim else jax.tree.map(lambda x: x[None], agents.learner)
    )


def assert_follows_numpy(algorithm, world, exchange, *, empirical=False):
    """Compare estimates, policies and play. Return the run, and its empty intersections."""
    run = play(algorithm, world)
    arms, learners = np.asarray(run.arms), learners_of(run)
    grid = batch_grid(algorithm, agents=AGENTS, dim=DIM, rounds=ROUNDS)
    beta = 1 if algorithm.beta is None else algorithm.beta
    constants = {"beta": beta, "ridge": algorithm.ridge, "empirical": empirical}
    if (believed := getattr(algorithm, "believed", None)) is not None:
        world = dataclasses.replace(world, probabilities=np.broadcast_to(believed, (AGENTS, SETS)))
    estimates, policies, empty = plain.replay(world, arms, grid, exchange=exchange, **constants)
    np.testing.assert_allclose(learners.models.estimate, estimates, atol=1e-3)
    np.testing.assert_allclose(learners.policy.cumulative, policies[-1].cumsum(axis=2), atol=1e-3)

    ends = [batch.end for batch in grid]
    batch_of = np.searchsorted(ends, np.arange(1, ROUNDS + 1))[:, None]
    chances = np.array(policies)[batch_of, np.arange(AGENTS), world.met]
    assert_drawn_from(chances, arms)
    assert (np.flatnonzero(np.diff(run.messages.sum(axis=1))) + 2).tolist() == ends
    return run, empty


def through_server(sums, rounds):
    return [sums.sum(axis=0)] * AGENTS


def rounded(resolution):
    def exchange(sums, rounds):
        limit = np.ceil(rounds / resolution)
        return through_server(resolution * np.clip(np.round(sums / resolution), -limit, limit), 0)

    return exchange


def quantised(**settings):
    return fb.DisBELUCB(exploration="own", **{"resolution": 0.25, **settings})


@pytest.mark.parametrize("seed", range(3))
def test_quantised_disbe_follows_numpy(seed):
    run, _ = assert_follows_numpy(quantised(beta=1.5, ridge=2), scripted(seed), rounded(0.25))
    halves = np.array([b.estimating for b in batch_grid(agents=AGENTS, dim=DIM, rounds=ROUNDS)])
    bits = [np.ceil(np.log2(2 * n * halves / 0.25 + 1)).sum() for n in (1, AGENTS)]
    np.testing.assert_array_equal(run.messages[-1], [3 * AGENTS, 3 * AGENTS, 0])
    np.testing.assert_array_equal(run.bits[-1], AGENTS * DIM * np.array([*bits, 0]))


@pytest.mark.slow
def test_huge_rewards_are_clipped_and_empty_intersections_recover():
    world = scripted(0, noise_std=30)
    run, empty = assert_follows_numpy(quantised(beta=0.05), world, rounded(0.25))
    assert empty > 0
    assert not run.failed


@pytest.mark.slow
def test_a_gram_matrix_that_overflows_fails_the_run():
    world = scripted(0)
    world.sets[:] *= 1e160
    run = play(quantised(beta=1), world)
    assert run.failed
    assert run.failed_round >= batch_grid(agents=AGENTS, dim=DIM, rounds=ROUNDS)[0].end


@pytest.mark.slow
def test_disbe_takes_its_gram_matrix_from_what_it_believes():
    believed = np.random.default_rng(0).dirichlet(np.ones(SETS))
    assert_follows_numpy(quantised(believed=believed), scripted(0), rounded(0.25))


@pytest.mark.slow
def test_a_belief_stands_for_the_chances_in_shared_exploration_sets_too():
    world, other = scripted(0), scripted(1).probabilities
    mistaken = play(fb.DisBELUCB(believed=other), world)
    misinformed = play(fb.DisBELUCB(), dataclasses.replace(world, probabilities=other))
    np.testing.assert_array_equal(mistaken.arms, misinformed.arms)
    assert (mistaken.arms != play(fb.DisBELUCB(), world).arms).any()


def test_decbe_follows_numpy_under_a_wrong_belief():
    mixing = np.array([[2, 1, 0, 0], [1, 1, 1, 0], [0, 1, 1, 1], [0, 0, 1, 2]]) / 3
    eigenvalue, steps = (1 + np.sqrt(2)) / 3, 4  # ln(8 / 0.7) / sqrt(2 ln 1.243) = 3.7

    def exchange(sums, rounds):
        return AGENTS * plain.chebyshev(sums, mixing, eigenvalue, steps)

    believed = scripted(1).probabilities
    algorithm = fb.DecBELUCB("chain", accuracy=0.7, exploration="own", believed=believed)
    run, _ = assert_follows_numpy(algorithm, scripted(0), exchange)
    np.testing.assert_array_equal(run.messages[-1], [0, 0, 2 * 3 * steps * 3])
    np.testing.assert_array_equal(run.scalars[-1], DIM * run.messages[-1])


def test_batch_linucb_dg_follows_numpy():
    algorithm = fb.BatchLinUCBDG(exploration="own")
    run, _ = assert_follows_numpy(algorithm, scripted(0), through_server, empirical=True)
    np.testing.assert_array_equal(run.scalars[-1], np.array([1, 1, 0]) * 3 * AGENTS * 12)


@pytest.mark.slow
@settings(deadline=None, max_examples=20, derandomize=True)
@given(seed=st.integers(0, 2**31 - 1))
def test_the_intervals_of_lemma_4_4_cover_every_arm(seed):
    world, sizes = scripted(seed), {"agents": 200, "dim": DIM, "arms": ARMS, "rounds": ROUNDS}
    env = fb.envs.Pool.from_arrays(world.sets, world.theta)
    algorithm = fb.DisBELUCB.paper(**sizes, exploration="shared")
    run = play(algorithm, env, seed, agents=200)
    models, arms = learners_of(run).models, world.sets.reshape(-1, DIM)
    errors = np.abs((models.estimate[0] - world.theta) @ arms.T)
    scores = errors / np.linalg.norm(arms @ models.factor[0], axis=-1)
    assert scores.max() <= algorithm.beta
    # The lemma is loose: the ridge's bias, and five standard deviations, cover it too.
    assert scores.max() <= np.sqrt(algorithm.ridge) + 5
    np.testing.assert_array_equal(run.scalars[-1], [3 * 200 * DIM] * 2 + [0])


def test_one_agent_in_one_dimension_finds_the_best_arm():
    env = fb.envs.Pool.from_arrays([[[-1.0], [0.2], [1.0]]], [-1.0])
    run = play(fb.DisBELUCB(gram_samples=300), env, agents=1)
    assert set(run.arms[:20, 0].tolist()) == {0, 1, 2}
    assert not run.arms[-200:].any()


@pytest.mark.slow
def test_one_arm_on_a_complete_graph_has_no_regret():
    run = play(fb.DecBELUCB("complete"), fb.envs.Pool(dim=2, arms=1, sets=3))
    assert run.regret[-1] == 0
    estimates = learners_of(run).models.estimate
    np.testing.assert_allclose(estimates, np.broadcast_to(estimates[0], estimates.shape))
    assert run.messages[-1].tolist() == [0, 0, 3 * AGENTS * (AGENTS - 1)]


def test_a_horizon_inside_the_first_batch_plays_the_warm_start_and_sends_nothing():
    env = fb.envs.Pool.from_arrays([[[1, 0], [0, 1], [0.3, 0.4]]], [1, 0])
    run = play(fb.DisBELUCB(warm_start=True), env, agents=100, rounds=2)
    assert set(run.arms.ravel().tolist()) == {0, 1}
    assert not run.messages.any()


@pytest.mark.slow
def test_without_a_pool_the_estimate_is_sound_and_regret_falls():
    env = fb.envs.UniformBox(dim=2, arms=4, noise_std=0.1, theta=[0.6, -0.8])
    run = play(fb.DisBELUCB(gram_samples=3000), env, agents=10)
    np.testing.assert_allclose(learners_of(run).models.estimate[0, -1], env.theta, atol=0.1)
    assert run.regret[-1] - run.regret[-201] < 0.2 * 10 * run.regret[19]


@pytest.mark.slow
def test_batch_linucb_dg_learns_from_recorded_data_with_masks():
    world = scripted(0)
    features, available = world.sets[world.met.ravel()], world.available[world.met.ravel()]
    env = fb.envs.Recorded(features, features @ world.theta, available=available)
    run = play(fb.BatchLinUCBDG(exploration="g_optimal", beta=0, ridge=1e-6), env)
    np.testing.assert_allclose(learners_of(run).models.estimate[0, 0], world.theta, atol=1e-5)
    # Without noise the first estimate is exact, and intervals of no width leave the best arm.
    first = batch_grid(agents=AGENTS, dim=DIM, rounds=ROUNDS)[0].end
    assert run.regret[-1] == pytest.approx(float(run.regret[first - 1]), rel=1e-12)
    assert run.regret[-1] > 0


@pytest.mark.parametrize(("agents", "beta"), [(2, 36.884951), (10, 37.931198), (20, 38.370023)])
def test_the_papers_constants(agents, beta):
    sizes = {"agents": agents, **FIGURE_1}
    served, gossiping = fb.DisBELUCB.paper(**sizes), fb.DecBELUCB.paper(**sizes)
    assert (served.ridge, served.beta) == pytest.approx((94.453422, beta))
    assert (gossiping.ridge, gossiping.beta) == pytest.approx((94.453422, 2 * beta))
    assert gossiping.accuracy == pytest.approx(beta / 2)
    assert served.exploration == gossiping.exploration == "own"


def test_the_papers_constants_for_its_variants():
    for agents, resolution in ((2, 0.0291601), (10, 0.00599745)):
        algorithm = fb.DisBELUCB.paper(agents=agents, **FIGURE_1, quantized=True)
        assert algorithm.resolution == pytest.approx(resolution, rel=1e-5)
    assert algorithm.beta == pytest.approx(2 * 37.931198)
    error = np.sqrt(94.453422 / (10 * 485))
    beta = 6 * np.sqrt(np.log(4e9) / (1 - error)) + 4 * np.sqrt(94.453422)
    assert fb.DisBELUCB.paper(agents=10, **FIGURE_1, gram_samples=10**8).beta == pytest.approx(beta)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: fb.DisBELUCB(ridge=0), "ridge"),
        (lambda: fb.DisBELUCB(beta=-1), "beta"),
        (lambda: fb.DisBELUCB(beta=fb.SelfNormalized(0.1)), "beta must be a finite number"),
        (lambda: fb.DisBELUCB(batches=1), "batches"),
        (lambda: fb.DisBELUCB(resolution=0), "resolution"),
        (lambda: fb.DisBELUCB(gram_samples=0.5), "gram_samples"),
        (lambda: fb.DisBELUCB(warm_start="yes"), "warm_start"),
        (lambda: fb.BatchLinUCBDG(exploration="g-optimal"), "did you mean 'g_optimal'"),
        (lambda: fb.DisBELUCB(believed=[1, -1, 1]), "believed must be non-negative"),
        (lambda: fb.DecBELUCB(believed=[[1, 1], [1]]), "believed must be an array of numbers"),
        (lambda: fb.DecBELUCB(accuracy=0), "accuracy"),
        (lambda: fb.DecBELUCB(weights="metropolis"), "weights"),
        (lambda: fb.DisBELUCB.paper(agents=0, **FIGURE_1), "agents"),
        (lambda: fb.DisBELUCB.paper(agents=2, **FIGURE_1, delta=1), "delta"),
        (lambda: fb.DisBELUCB.paper(agents=2, dim=4, arms=2, rounds=9, gram_samples=9), "B.3"),
    ],
)
def test_bad_settings_are_refused(build, reason):
    with pytest.raises(ValueError, match=reason):
        build()


POOL, EVERYONE = fb.envs.Pool(2, 3), fb.arrivals.Everyone(4)
PER_ARM = fb.envs.Pool.from_arrays(np.ones((1, 3, 2)), np.ones((3, 2)))
RECORDED = fb.envs.Recorded(np.ones((400, 3, 2)), np.ones((400, 3)))


@pytest.mark.parametrize(
    ("algorithm", "env", "arrivals", "reason"),
    [
        (fb.DisBELUCB(), POOL, fb.arrivals.Uniform(4), "every agent to act in every round"),
        (fb.DecBELUCB(), POOL, fb.arrivals.Uniform(4), "every agent to act in every round"),
        (fb.DisBELUCB(), PER_ARM, EVERYONE, "one parameter for all arms"),
        (fb.DisBELUCB(), fb.envs.UniformBox(2, 3), EVERYONE, "set gram_samples"),
        (fb.DisBELUCB(gram_samples=9), RECORDED, EVERYONE, "distribution of decision sets"),
        (fb.DisBELUCB(believed=[1, 1]), POOL, EVERYONE, r"shape \[sets=100\]"),
        (fb.DecBELUCB(believed=np.ones((3, 100))), POOL, EVERYONE, "agents=4"),
        (fb.DisBELUCB(believed=[1]), fb.envs.UniformBox(2, 3), EVERYONE, "no finite pool: use"),
        (fb.BatchLinUCBDG(), RECORDED, EVERYONE, "use exploration='g_optimal'"),
        (fb.DecBELUCB(1 - np.eye(3)), POOL, EVERYONE, "graph has 3 nodes, but there are 4 agents"),
    ],
)
def test_problems_that_cannot_work_are_refused(algorithm, env, arrivals, reason):
    with pytest.raises(ValueError, match=reason):
        fb.rollout(algorithm, env, arrivals, jax.random.key(0), rounds=100)
