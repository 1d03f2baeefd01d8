"""A `Game` meets the draws of `simulate`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fedjax_bandits as fb
from tests.simulation.small import ENV, RANDOM, RANDOM_REGRET, TWO

RNG = np.random.default_rng(0)
FEATURES, REWARDS = RNG.normal(size=(6, 3, 2)), RNG.normal(size=(6, 3))
AVAILABLE = np.array([[True, True, False]] * 6)


def play_at_random(game, key, length=None):
    """Choose as `UniformRandom` does. Return each step's offer, arm and outcome."""

    def pull(carry, _):
        state, offer = carry
        arm = fb.kernels.best_arm(jnp.zeros(len(offer.available)), offer.available, offer.bits)
        state, following, outcome = game.step(state, arm)
        return (state, following), (offer, arm, outcome)

    return jax.lax.scan(pull, game.reset(key), length=length or game.pulls)[1]


def test_it_works_under_jit_vmap_and_scan():
    def regret(noise, key):
        game = fb.Game(fb.envs.UniformBox(dim=2, arms=3, noise_std=noise), TWO, rounds=200)
        return play_at_random(game, key)[2].regret.sum()

    keys = jax.vmap(jax.random.key)(jnp.array([1, 0]))
    regrets = jax.jit(jax.vmap(regret))(jnp.array([0.1, 0.3]), keys)
    assert regrets[1] == pytest.approx(RANDOM_REGRET, abs=0.01)
    assert regrets[0] != regrets[1]
    assert not jax.config.jax_enable_x64


@pytest.mark.filterwarnings("ignore:replay will accept")
@pytest.mark.parametrize(
    ("env", "arrivals"),
    [
        (fb.envs.Pool(dim=2, arms=3, sets=4), fb.arrivals.Subset(3, probability=0.3)),
        pytest.param(
            fb.envs.Logged(RNG.normal(size=(90, 1)), [0, 1] * 45, RNG.normal(size=90), 0.5),
            fb.arrivals.Everyone(3),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_it_gives_the_pulls_of_inspect(env, arrivals):
    pulls = fb.inspect(RANDOM, env, arrivals, rounds=30, seed=4)
    offers, arms, outcomes = play_at_random(fb.Game(env, arrivals, rounds=30), 4, length=95)
    made = slice(len(pulls))
    for name, values in {"round": offers.round, "agent": offers.agent, "arm": arms}.items():
        np.testing.assert_array_equal(values[made], pulls[name])
    # These are equal to the last bit only if the instance has kept its float64.
    np.testing.assert_array_equal(outcomes.reward[made], np.float32(pulls["reward"]))
    np.testing.assert_array_equal(outcomes.regret[made], np.float32(pulls.get("regret", np.nan)))
    np.testing.assert_array_equal(outcomes.active[made], pulls.get("accepted", True))
    np.testing.assert_array_equal(outcomes.done, np.arange(95) >= len(pulls) - 1)
    assert not np.any([values[len(pulls) :] for values in outcomes[:3]])


def test_a_python_loop_follows_recorded_arrivals_and_a_bad_arm_gives_nan():
    env = fb.envs.Recorded(FEATURES, REWARDS, available=AVAILABLE)
    game = fb.Game(env, fb.arrivals.Recorded([[-1, -1], [-1, 2], [1, 0]], 3), rounds=3)
    state, offer = game.reset(jax.random.key(0))
    for arm in (2, 3, -1):
        outcome = game.step(state, arm)[2]
        assert np.isnan([outcome.reward, outcome.regret]).all()
        assert not outcome.active
    for pull, (round, agent) in enumerate([(2, 2), (3, 1), (3, 0)]):
        assert (offer.round, offer.agent) == (round, agent)
        np.testing.assert_array_equal(offer.features, np.float32(FEATURES[pull]))
        state, offer, outcome = game.step(state, 1)
        assert outcome.reward == np.float32(REWARDS[pull, 1])
        assert outcome.regret == np.float32(REWARDS[pull, :2].max() - REWARDS[pull, 1])
    assert outcome.done
    assert game.pulls == 3

    for call, message in [
        (lambda: game.step(state, 0.5), "arm must be one integer"),
        (lambda: game.step(state, np.zeros(2, int)), "arm must be one integer"),
        (lambda: game.step((state, offer), 0), "state must be what reset or step returned"),
        (lambda: game.reset("seed"), "key must be one key"),
        (lambda: fb.Game(env, TWO, rounds=7), "6"),
        (lambda: fb.Game(ENV, 2, rounds=7), "arrivals must be an object"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.slow
def test_a_reward_is_differentiable_in_the_instance():
    def reward(theta):
        game = fb.Game(fb.envs.UniformBox(dim=2, arms=3, theta=theta), TWO, rounds=2)
        state, offer, _ = game.step(game.reset(0)[0], 0)
        return game.step(state, 1)[2].reward, offer.features[1]

    gradient, features = jax.jit(jax.jacfwd(reward, has_aux=True))(jnp.array([0.3, -0.2]))
    np.testing.assert_allclose(gradient, features, rtol=1e-6)


@pytest.mark.slow
def test_a_stray_agent_gives_nan_and_a_new_game_sees_edited_code(monkeypatch):
    @fb.component
    class Own(fb.arrivals.Uniform):
        def draw(self, key, index):
            return index[None]

    def rewards():
        game = fb.Game(fb.envs.Recorded(FEATURES, REWARDS), Own(2), rounds=4)
        return play_at_random(game, 0)[2].reward

    assert np.isnan(rewards()).tolist() == [False, False, True, True]
    monkeypatch.setattr(Own, "draw", lambda self, key, index: index[None] % 2)
    assert not np.isnan(rewards()).any()
