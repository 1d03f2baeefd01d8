"""`Fourier` against plain NumPy, and against its inner algorithm on features mapped beforehand."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import fedjax_bandits as fb
from benchmarks.baselines import plain_kernels as plain
from fedjax_bandits.algorithms.nonlinear.fourier import FeatureMap
from fedjax_bandits.engine.setting import check_setting
from fedjax_bandits.engine.stretches import stretch_turns
from fedjax_bandits.engine.turns import first_state, prepared
from fedjax_bandits.engine.world import draw_seeded, make_world
from fedjax_bandits.envs.pool import PoolEnvironment, PoolInstance
from fedjax_bandits.interfaces.wrapper import Wrapper, innermost
from tests.algorithms.curved import SIX, curved, totals
from tests.built_in import never_edited

BOX = fb.envs.Nonlinear(fb.envs.UniformBox(dim=3, arms=5, noise_std=0.2))
LATE = fb.links.chain(fb.links.Lossy(0.2), fb.links.Delayed(3))


def given_map(algorithm, problem, **settings):
    return fb.Fourier(algorithm, directions=problem.directions, phases=problem.phases, **settings)


def played(algorithm, env=BOX, rounds=100):
    return check_setting({"": algorithm}, env, SIX, rounds)[0][""]


def test_check_values():
    found = totals(curved(0).simulate(given_map(fb.DisLinUCB(threshold=2), curved(0))))
    assert found == [pytest.approx(20.922514, abs=1e-6), 84, 35_280]


@pytest.mark.parametrize("seed", [1, 2])
def test_every_round_is_as_in_numpy_with_masks_and_other_settings(seed):
    problem, inner = curved(seed, masked=0.3), {"threshold": 3, "beta": 0.8, "ridge": 0.3}
    arms, *traffic = plain.fourier_dislinucb(problem[0], *problem[2:], length_scale=0.6, **inner)
    result = problem.simulate(given_map(fb.DisLinUCB(**inner), problem, length_scale=0.6))
    np.testing.assert_allclose(result["regret"][0], problem.regret(arms), atol=1e-9)
    assert totals(result)[1:] == traffic


def test_drawn_features_approximate_the_kernel_and_depend_only_on_the_seed():
    @jax.jit
    def maps(seed):
        world = make_world(BOX, SIX, draw_seeded(BOX, SIX, jax.random.key(seed)), 1)
        both = fb.Fourier(fb.UniformRandom(), 40_000, 0.5), fb.Fourier(fb.Isolated(), 3, 0.5)
        many, few = (first_state(prepared(one), world).feature_map for one in both)
        return many(arms), many, few

    arms = np.random.default_rng(0).uniform(-0.5, 0.5, (8, 3))
    (mapped, many, few), (_, other, _) = jax.device_get([maps(0), maps(1)])
    kernel = np.exp(-cdist(arms, arms, "sqeuclidean") / (2 * 0.5**2))
    np.testing.assert_allclose(mapped @ mapped.T, kernel, atol=0.025)  # 5 standard errors
    np.testing.assert_allclose(many.frequencies[:, :3], few.frequencies, rtol=1e-5)
    np.testing.assert_array_equal(many.phases[:3], few.phases)
    assert (many.phases[:3] != other.phases[:3]).all()


def test_the_cosine_is_exact_but_for_the_rounding_of_its_angle():
    angles = np.random.default_rng(0).normal(size=(4000, 1)) * np.logspace(-3, 6, 4000)[:, None]
    with jax.enable_x64():
        found = jax.jit(FeatureMap.__call__)(FeatureMap(np.ones((1, 2)), np.zeros(2)), angles)
    assert (np.abs(np.asarray(found) - np.cos(angles)) < 1e-15 * (1 + np.abs(angles))).all()


@never_edited
@fb.component
class Table(PoolEnvironment):
    """A pool whose means need not follow from its features."""

    features: Any
    means: Any
    noise_std: float = 0.1
    reward_scale = 1.0

    def init(self, key, agents):
        return PoolInstance(jnp.asarray(self.features), jnp.asarray(self.means)[None])


@never_edited
@fb.component
class Planner(fb.Algorithm):
    """A user's algorithm that reads the pool, and all of a pull, and stops."""

    def init(self, problem, key):
        return jax.random.normal(key, (problem.dim,)) * problem.pool.features.sum((0, 1)), 0

    def choose(self, problem, state, offer):
        return jnp.argmin(offer.features @ state[0])

    def observe(self, problem, state, pull):
        step = pull.features * pull.reward + pull.offer.features.sum(0) * pull.active
        return (state[0] + step, state[1] + pull.active), False

    def final_answer(self, problem, state):
        return jnp.where(state[1] < 50, -1, jnp.argmax(problem.pool.features[0] @ state[0]))

    def answer_tolerance(self, problem):
        return problem.dim / 4


def tables(sets):
    """Return an env, the same with its features mapped, and a `Fourier` that maps them so."""
    problem = curved(1)
    features, means = problem.features[5 : 5 + sets, 0], problem.means[5 : 5 + sets, 0]
    directions, phases = problem.directions[:4], problem.phases[:4]
    mapped = np.sqrt(2 / 4) * np.cos(features @ directions.T / 0.5 + phases)
    wrap = functools.partial(fb.Fourier, length_scale=0.5, directions=directions, phases=phases)
    return Table(features, means), Table(mapped, means), wrap


@pytest.mark.parametrize(
    ("algorithm", "sets"),
    [
        (Planner(), 1),
        pytest.param(fb.FedLinUCB(alpha=0.5), 9, marks=pytest.mark.slow),
        pytest.param(fb.DisBELUCB(), 9, marks=pytest.mark.slow),
    ],
    ids=["a user's, which stops", "pairwise, in stretches", "planning on the pool"],
)
def test_it_equals_its_algorithm_on_features_that_were_mapped_beforehand(algorithm, sets):
    env, mapped, wrap = tables(sets)
    found = fb.simulate(wrap(algorithm), env, SIX, rounds=300, seeds=2)
    wanted = fb.simulate(algorithm, mapped, SIX, rounds=300, seeds=2)
    assert list(found) == list(wanted)
    for name in wanted.keys() - {"rounding_risk", "settings"}:
        np.testing.assert_allclose(found[name], wanted[name], atol=1e-9, err_msg=name)
    assert wanted["regret"][..., -1].all()


@never_edited
@fb.component
class ServersPulls(fb.Metric):
    def of_state(self, now):
        state = now.state.algorithm if isinstance(now.algorithm, fb.Fourier) else now.state
        return state.server.sums.pulls[0]


@pytest.mark.slow
def test_links_go_inside_or_outside_with_tracking_sweeps_and_checkpoints(tmp_path):
    (env, mapped, wrap), inner = tables(9), fb.FedLinUCB(alpha=0.5)
    linked = functools.partial(fb.Networked, up=LATE, down=LATE)
    options = {"rounds": 60, "record": 3, "track": ["agent_messages", ServersPulls()]}
    both = fb.sweep(wrap(linked(inner)), alpha=[0.5]) | fb.sweep(linked(wrap(inner)), alpha=[0.5])
    fb.simulate(both, env, SIX, seeds=1, checkpoint=tmp_path / "work", **options)
    found = fb.simulate(both, env, SIX, seeds=2, checkpoint=tmp_path / "work", **options)
    wanted = fb.simulate(linked(inner), mapped, SIX, seeds=2, **options)
    for name in ("regret", "scalars", "lost", "agent_messages", "servers_pulls"):
        np.testing.assert_allclose(found[name], np.repeat(wanted[name].values, 2, 0), atol=1e-9)
        assert wanted[name].any()


def test_arms_are_shortened_for_an_algorithm_that_would_clip_them():
    @jax.jit
    def lengths(algorithm):
        world = make_world(BOX, SIX, draw_seeded(BOX, SIX, jax.random.key(0)), 10)
        feature_map = first_state(prepared(algorithm), world).feature_map
        return jnp.linalg.norm(feature_map(curved(0).features), axis=-1)

    private = fb.Networked(fb.PrivateFedLinUCB(), reward=fb.links.Lossy(0.1))
    free, shortened = (lengths(played(fb.Fourier(one, 6))) for one in (fb.OFUL(), private))
    assert free.min() < 1 < free.max()
    np.testing.assert_allclose(shortened, np.minimum(free, 1), rtol=1e-6)


def test_every_hook_is_forwarded_or_has_a_reason_not_to_be():
    hooks = {name for name, member in vars(fb.Algorithm).items() if callable(member)}
    assert hooks - vars(Wrapper).keys() - vars(fb.Fourier).keys() == {"acting_estimates"}
    with pytest.raises(ValueError, match="Fourier gives no estimate of theta"):
        fb.simulate(fb.Fourier(fb.OFUL(), 3), BOX.env, SIX, rounds=9, track=["estimate_error"])


def test_stretches_are_kept_just_where_the_inner_algorithm_still_promises_them():
    @fb.component
    class Restless(fb.FedLinUCB):
        def choose(self, problem, agent, offer):
            return agent.unsent.pulls[0] % problem.arms

    problem = check_setting({}, BOX, SIX, 100)[1]
    inners = fb.FedLinUCB(), fb.Networked(fb.FedLinUCB()), Restless(), fb.DisLinUCB()
    turns = [stretch_turns(fb.Fourier(inner), problem, 4096) for inner in inners]
    assert [count > 0 for count in turns] == [True, True, False, False]


def test_the_inner_algorithm_takes_its_defaults_from_the_env_and_its_size_from_the_features():
    env = fb.envs.UniformBox(dim=4, arms=5, noise_std=0.2, theta=[3, 3, 3, 3])
    wrapped = fb.Networked(fb.Fourier(fb.DisLinUCB(beta=fb.SelfNormalized())), up=LATE)
    radius = innermost(played(wrapped, env)).beta
    assert (radius.noise_std, radius.theta_norm) == (0.2, 6)
    wanted = fb.FedLinUCB.paper(agents=6, dim=50, rounds=600, noise_std=0.2, theta_norm=1).beta
    assert played(fb.Fourier(fb.FedLinUCB.paper(), 50)).algorithm.beta == pytest.approx(wanted)
    with pytest.raises(ValueError, match="dim=3, but the problem has 50"):
        played(fb.Fourier(fb.FedLinUCB.paper(dim=3), 50))


def test_a_long_delay_gets_its_buffer_through_the_wrapper():
    slow = fb.Networked(fb.OFUL(), reward=fb.links.Delayed(900))
    assert played(fb.Fourier(slow), rounds=1000).algorithm._room == (("reward", 8192),)


def test_a_sweep_reaches_its_own_settings_and_the_inner_ones():
    (entry,) = fb.sweep(
        fb.Fourier(fb.DisLinUCB()), features=[7], length_scale=[2], ridge=[3]
    ).values()
    assert (entry.features, entry.length_scale, entry.algorithm.ridge) == (7, 2, 3)
    assert dataclasses.replace(entry).features == 7


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: fb.Fourier(fb.OFUL), "algorithm must be an object"),
        (lambda: fb.Fourier(fb.OFUL(), 0), "features must be an integer"),
        (lambda: fb.Fourier(fb.OFUL(), length_scale=0), "length_scale must be"),
        (lambda: fb.Fourier(fb.OFUL(), 4, phases=[0, 1]), r"phases must have shape \[features=4\]"),
        (lambda: fb.Fourier(fb.OFUL(), directions=np.ones((5, 2))), "arms' 3 features, but has 2"),
        (lambda: fb.Fourier(fb.DELB()), "fixed"),
        (lambda: fb.Fourier(Planner()), "Planner stops and names an arm"),
        (lambda: fb.Fourier(fb.DecBELUCB(graph=1 - np.eye(5))), "5 nodes"),
        (lambda: fb.Networked(fb.Fourier(fb.OFUL()), up=LATE), "OFUL cannot take a link on up="),
        (lambda: fb.Networked(fb.Fourier(fb.Networked(fb.OFUL()))), "Networked already"),
    ],
)
def test_what_cannot_work_is_refused(build, reason):
    with pytest.raises(ValueError, match=reason):
        played(build())
