"""Planned LinUCB against values worked by hand and NumPy, over links, and under wrong beliefs."""

import dataclasses
import pickle
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fedjax_bandits as fb
from fedjax_bandits.algorithms.batched import plans
from tests.algorithms import plain_batches
from tests.algorithms import plain_planned as plain
from tests.algorithms.batch_parts import (
    AGENTS,
    DIM,
    ROUNDS,
    SETS,
    Scripted,
    assert_drawn_from,
    gossip_of,
    play,
    scripted,
)

pytestmark = pytest.mark.usefixtures("no_edits")
EVERYONE = fb.arrivals.Everyone(AGENTS)


@pytest.fixture(autouse=True, scope="module")
def float64():
    with jax.enable_x64():
        yield


def learner_of(run):
    return getattr(run.state, "algorithm", run.state).agents.learner


def exchange_rounds(run):
    return (np.flatnonzero(np.diff(run.messages.sum(axis=1), prepend=0)) + 1).tolist()


def assert_follows_numpy(run, world, algorithm, *exchange, **timing):
    thetas, chances = plain.replay(world, np.asarray(run.arms), algorithm, *exchange, **timing)
    np.testing.assert_allclose(thetas - learner_of(run).estimate, 0, atol=1e-9)
    assert_drawn_from(chances, np.asarray(run.arms))
    if isinstance(policy := learner_of(run).plan.policy, plans.Table):
        tables = np.broadcast_to(policy.cumulative, (AGENTS, *world.available.shape))
        last = tables[np.arange(AGENTS), world.met[-1]]
        np.testing.assert_allclose(last, chances[-1].cumsum(axis=1), atol=1e-9)
    assert not run.failed


@pytest.mark.parametrize(("agents", "first", "count"), [(2, 2, 8), (10, 1, 9)])
def test_the_batches_of_figure_1(agents, first, count, monkeypatch):
    monkeypatch.setattr(fb.PlannedLinUCB, "_planned", lambda *_: None)
    algorithm, problem = fb.PlannedLinUCB(), SimpleNamespace(agents=agents, dim=4, horizon=100_000)
    (agent, _), ends = algorithm.start(problem, None), []
    while algorithm.is_due(problem, agent, agent.end):
        ends.append(int(agent.end))
        agent = algorithm._in_next_batch(problem, agent)
    assert ends == [first * 4**k for k in range(count)]


def test_the_radius_worked_by_hand():
    algorithm = fb.PlannedLinUCB(0.1)
    radius = jax.jit(lambda gram: algorithm._radius(algorithm._model(gram)))
    assert radius(np.diag([2.0, 4.0])) == pytest.approx(1.34523022, abs=1e-8)


def test_the_plan_worked_by_hand():
    sets = jnp.array([[[1, 0], [0, 1], [0.3, 0.4]], [[1, 0], [0.8, 0.6], [0.6, 0.8]]])
    pool = fb.DecisionPool(sets, jnp.ones((2, 3), bool), jnp.array([[2 / 3, 1 / 3]]))
    gram = plans.stage_gram(SimpleNamespace(pool=pool, arms=3), None, None)
    policy, mean = plans.plan(
        SimpleNamespace(pool=None, dim=2),  # so that the stages are kept apart
        lambda stage: plans.Grams(gram(stage), None),
        *(jnp.zeros(2), jnp.ones(()), jnp.eye(2), jnp.full((), 8.0)),
    )
    arms = jax.vmap(lambda stage: stage.arm(sets, True))(policy.stages)
    assert arms[:5].tolist() == [[0, 0], [1, 2], [1, 0], [0, 0], [1, 2]]
    shares = [0.125, 0.13297872, 0.2477517, 0.34742959, 0.14683998, 0]
    np.testing.assert_allclose(np.diff(policy.cumulative, prepend=0)[:6], shares, atol=1e-8)
    matrix = [[5.70873391, 0.35816794], [0.35816794, 4.29126609]]
    np.testing.assert_allclose(np.eye(2) + 8 * mean.believed, matrix, atol=1e-8)


@pytest.mark.parametrize(
    ("seed", "settings"),
    [
        (0, {"theta_norm": 1}),
        (1, {"growth": 1.5, "ridge": 0.2, "theta_norm": 0.5}),
        (2, {"growth": 9, "delta": 0.3, "theta_norm": 2}),
        (
            3,
            {"growth": 600, "ridge": 5, "theta_norm": 1},
        ),  # the second batch would end with the run
    ],
)
def test_it_follows_numpy(seed, settings):
    algorithm, world = fb.PlannedLinUCB(0.3, **settings), scripted(seed)
    assert_follows_numpy(run := play(algorithm, world), world, algorithm)
    ends = plain.batch_ends(AGENTS, DIM, ROUNDS, algorithm.growth)
    assert exchange_rounds(run) == ends
    assert run.scalars[-1].tolist() == [len(ends) * AGENTS * DIM] * 2 + [0]
    sizes = {"agents": AGENTS, "dim": DIM, "growth": algorithm.growth}
    assert run.scalars[-1].sum() == fb.bounds.planned_linucb_scalars(ROUNDS, **sizes)


def test_an_infinite_growth_or_a_growth_of_1_sends_once_or_in_every_round():
    assert exchange_rounds(play(fb.PlannedLinUCB(0.3, growth=np.inf), scripted(0))) == [1]
    assert exchange_rounds(play(fb.PlannedLinUCB(0.3, growth=1), scripted(0))) == [
        *range(1, ROUNDS)
    ]


def test_a_gram_matrix_that_overflows_fails_the_run():
    world = scripted(0)
    world.sets[:] *= 1e160
    assert play(fb.PlannedLinUCB(0.3), world).failed


@pytest.mark.slow
def test_gossip_follows_numpy():
    (mixing, eigenvalue, messages), steps = gossip_of("chain", AGENTS), 11
    assert steps - 1 < np.log(2 * AGENTS / 0.01) / np.sqrt(2 * np.log(1 / eigenvalue)) < steps
    exchange = plain.gossiped(lambda x: plain_batches.chebyshev(x, mixing, eigenvalue, steps))
    algorithm, world = fb.PlannedLinUCB(0.3, graph="chain"), scripted(0)
    run = play(algorithm, world)
    assert_follows_numpy(run, world, algorithm, exchange, gossip_rounds=steps)
    assert exchange_rounds(run) == [end + steps - 1 for end in (1, 12, 48, 192)]
    assert run.scalars[-1].tolist() == [0, 0, 4 * steps * messages * DIM]


def test_a_graph_changes_the_class_but_not_its_name():
    algorithms = fb.sweep(fb.PlannedLinUCB(graph="ring"), graph=[None, "star"])
    served, gossiping = algorithms.values()
    assert [*algorithms] == ["PlannedLinUCB(graph=None)", "PlannedLinUCB(graph=star)"]
    assert not isinstance(served, fb.Peer)
    assert isinstance(pickle.loads(pickle.dumps(gossiping)), fb.Peer)
    assert isinstance(dataclasses.replace(served, graph=1 - np.eye(3)), fb.Peer)
    fb.Networked(gossiping, peer=fb.links.Lossy(0.1))
    with pytest.raises(ValueError, match="talk only to the server"):
        fb.Networked(served, peer=fb.links.Lossy(0.1))


def test_it_follows_numpy_under_a_mild_error_of_belief():
    world = scripted(0)
    believed = world.probabilities * np.random.default_rng(0).uniform(0.7, 1.3, (AGENTS, SETS))
    algorithm = fb.PlannedLinUCB(0.3, believed=believed)
    assert_follows_numpy(play(algorithm, world), world, algorithm)


@pytest.mark.parametrize("seed", range(3))
def test_a_belief_that_misses_most_sets_fails_the_run_as_numpy_diverges(seed):
    algorithm, world = fb.PlannedLinUCB(0.3, believed=np.eye(SETS)[[0] * AGENTS]), scripted(seed)
    run = play(algorithm, world)
    assert np.linalg.norm(plain.replay(world, np.asarray(run.arms), algorithm)[0][0]) > 3
    assert run.failed
    [(message, applies)] = algorithm.warnings_for(None, run.state).items()
    assert applies
    assert message.startswith("failed, since its Newton steps diverged")


@fb.component
class WithoutPool(Scripted):
    """Every pull meets the first set, but the agents can only sample it."""

    def pool(self, instance, agents):
        return None

    def set_sampler(self, instance):
        return jax.tree_util.Partial(lambda arms, key: arms, self.sets[0])


@pytest.mark.slow
def test_sampled_sets_follow_numpy():
    world = scripted(0)
    world.met[:], world.available[:], world.probabilities[:] = 0, True, np.eye(SETS)[0]
    algorithm = fb.PlannedLinUCB(0.3, gram_samples=300)
    fields = (getattr(world, field.name) for field in dataclasses.fields(world))
    assert_follows_numpy(play(algorithm, WithoutPool(*fields)), world, algorithm)


def linked(algorithm, up=0, down=0, delay=0):
    late = fb.links.chain(fb.links.Lossy(down), fb.links.Delayed(delay))
    return fb.Networked(algorithm, up=fb.links.Lossy(up), down=late)


def ridge_fit(world, arms, rounds, agents=slice(None)):
    played = world.sets[world.met, arms][:rounds, agents].reshape(-1, DIM)
    rewards = played @ world.theta + world.noise[:rounds, agents].ravel()
    return np.linalg.solve(np.eye(DIM) + played.T @ played, played.T @ rewards)


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0, 2])
def test_a_late_answer_plans_the_rest_of_its_batch(delay):
    algorithm, world = fb.PlannedLinUCB(0.3), scripted(0)
    run = play(linked(algorithm, delay=delay), world)
    # An answer that is 2 rounds late comes as the second round opens, so one round has passed.
    exchange = plain.gossiped(lambda rows: np.broadcast_to(rows.mean(axis=0), rows.shape))
    assert_follows_numpy(run, world, algorithm, exchange, delay=max(0, delay - 1))


@pytest.mark.slow
@pytest.mark.parametrize("faults", [{"up": 0.3}, {"down": 0.3}, {"down": 0.2, "delay": 30}])
def test_agents_that_miss_messages_still_reach_the_fit_of_all_pulls(faults):
    for seed in range(5):
        world = scripted(seed, noise_std=0)
        run = play(linked(fb.PlannedLinUCB(0.3, growth=1.3), **faults), world, seed)
        errors = learner_of(run).estimate - ridge_fit(world, np.asarray(run.arms), 450)
        assert run.state.network.lost.sum() > 0
        assert np.linalg.norm(errors, axis=1).max() < 0.03


@pytest.mark.slow
def test_agents_that_hear_nothing_fit_their_own_pulls():
    world = scripted(0)
    run = play(linked(fb.PlannedLinUCB(0.3), up=1), world)
    fits = [ridge_fit(world, np.asarray(run.arms), 256, agent) for agent in range(AGENTS)]
    np.testing.assert_allclose(learner_of(run).estimate, fits, atol=1e-9)


def test_the_server_pools_reports_that_come_apart_and_drops_those_of_older_batches():
    algorithm, problem = fb.PlannedLinUCB(), SimpleNamespace(agents=4)
    server = play(fb.PlannedLinUCB(0.3), scripted(0)).state.server
    server, estimates = jax.tree.map(jnp.zeros_like, server), []
    reports = [
        (2, True, 6),
        (2, True, 2),
        (2, True, 4),
        (8, False, 12),
        (2, True, 99),
        (8, True, 2),
    ]
    for batch, is_step, value in reports:
        rows = jnp.int32([batch]), jnp.array([is_step]), jnp.full((1, DIM), float(batch * value))
        report = SimpleNamespace(**dict(zip(("batch", "is_step", "reward_sum"), rows, strict=True)))
        server, answer, _ = algorithm.serve(problem, server, report, None)
        estimates.append(float(answer.reward_sum[0] / answer.batch))
    assert estimates == [6 / 2, 8 / 2, 12 / 3, 4 + 8 / 2, 4 + 8 / 2, 4 + 10 / 2]


@pytest.mark.slow
def test_the_default_radius_follows_rewards_of_3_to_5_stars():
    env = fb.envs.Pool.from_arrays([np.eye(3)], [3, 4, 5])
    default, five, one = (play(fb.PlannedLinUCB(theta_norm=x), env).arms for x in (None, 5, 1))
    np.testing.assert_array_equal(default, five)
    assert (default != one).any()


@pytest.mark.slow
@pytest.mark.parametrize("agents", [1, 4])
def test_no_arm_of_a_fixed_set_is_given_up_untried(agents):
    """With independent draws, the first batch misses the best arm on three seeds in ten."""
    env, everyone = fb.envs.Pool.from_arrays([np.eye(3)], [3, 4, 5]), fb.arrivals.Everyone(agents)
    result = fb.simulate(fb.PlannedLinUCB(), env, everyone, rounds=200, seeds=30, track="arms")
    first_batch = result["arms"].values[0, :, : -(-3 // agents)].reshape(30, -1)
    assert all({*arms} == {0, 1, 2} for arms in first_batch)
    assert len({*map(tuple, first_batch)}) > 2  # their order is still random
    assert (result["arms"].values[0, :, 100:] == 2).mean(axis=(1, 2)).min() > 0.9


@pytest.mark.parametrize(
    "settings",
    [
        {"noise_std": -1},
        {"ridge": 0},
        {"delta": 1},
        {"theta_norm": np.nan},
        {"growth": 0.5},
        {"graph": "rign"},
        {"gram_samples": 0},
        {"believed": [0, 0]},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} must be"):
        fb.PlannedLinUCB(**settings)


@pytest.mark.parametrize(
    ("settings", "env", "reason"),
    [
        ({"believed": [1, 1, 1, 0]}, fb.envs.LowerBound(8, 0.1), "only 3 of the 4 sets"),
        ({"gram_samples": 3}, fb.envs.Pool(4, 20), "cannot span dim=4"),
        ({}, fb.envs.UniformBox(4, 5), "set gram_samples, to 100"),
        ({"graph": np.eye(4)}, fb.envs.Pool(4, 20), "must be connected"),
        ({"graph": 1 - np.eye(3)}, fb.envs.Pool(4, 20), "graph has 3 nodes"),
    ],
)
def test_problems_that_cannot_work_are_refused_before_compiling(settings, env, reason, compiles):
    with pytest.raises(ValueError, match=reason):
        fb.simulate(fb.PlannedLinUCB(**settings), env, EVERYONE, rounds=100)
    assert not compiles
