"""A `Policy` in a plain loop makes the decisions of `simulate`."""

import jax
import numpy as np
import pytest

import fedjax_bandits as fb
from tests.simulation.small import ENV, TWO, simulate

RNG = np.random.default_rng(0)
PULLS, AGENTS = 240, 3
# Repeated arms make ties.
FEATURES = RNG.uniform(-0.5, 0.5, (PULLS, 3, 2))[:, [0, 1, 2, 2]]
REWARDS = FEATURES @ [0.6, -0.4] + 0.1 * RNG.normal(size=(PULLS, 4))
AVAILABLE = (RNG.random((PULLS, 4)) < 0.8) | (np.arange(4) == 0)
IDS = RNG.integers(0, AGENTS, PULLS)
LATE = fb.links.chain(fb.links.Lossy(0.2), fb.links.Delayed(5))
SIZES = {"agents": AGENTS, "arms": 4, "dim": 2}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.filterwarnings("ignore:.*were clipped")
@pytest.mark.parametrize(
    ("algorithm", "everyone", "per_arm"),
    [
        (fb.FedLinUCB(0.3), False, False),
        (fb.DisLinUCB(threshold=1), True, False),
        slow(fb.DisLinUCB(threshold=1), False, False),
        slow(fb.OFUL(choice="thompson"), True, True),
        slow(fb.AsyncLinUCB(2), False, True),
        slow(fb.PrivateFedLinUCB(epsilon=50), True, False),
        slow(fb.Networked(fb.FedLinUCB(0.3), up=LATE, down=LATE, reward=LATE), False, False),
    ],
)
def test_it_makes_the_decisions_of_simulate(algorithm, everyone, per_arm):
    env = fb.envs.Recorded(FEATURES, REWARDS, available=AVAILABLE, per_arm=per_arm)
    arrivals = fb.arrivals.Everyone(AGENTS) if everyone else fb.arrivals.Recorded(IDS, AGENTS)
    rounds = PULLS // arrivals.width
    run = simulate(algorithm, env, arrivals, rounds=rounds, record=rounds, seeds=[7], track="arms")
    policy = fb.Policy(
        algorithm, **SIZES, rounds=rounds, seed=7, everyone=everyone, per_arm=per_arm
    )
    arms, messages = [], []
    for pull, agent in enumerate(np.arange(PULLS) % AGENTS if everyone else IDS):
        arms.append(policy.choose(agent, FEATURES[pull], AVAILABLE[pull]))
        policy.observe(agent, REWARDS[pull, arms[-1]])
        if pull % 6 == 5:  # otherwise the reward is learnt in one call with the next choice
            messages.append(policy.messages)
    assert arms == run["arms"].values.ravel().tolist()
    sent = run["messages"].sum("direction").values.ravel().tolist()
    assert messages == np.repeat(sent, arrivals.width)[5::6].tolist()
    assert sent[-1] > 0
    assert not jax.config.jax_enable_x64


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [fb.DisBELUCB(batches=3), fb.DELB(noise_std=0.1)])
def test_an_algorithm_that_plans_on_the_sets_is_given_them(algorithm):
    sets, everyone = FEATURES[:1], fb.arrivals.Everyone(AGENTS)
    pulls = fb.inspect(algorithm, fb.envs.Pool.from_arrays(sets, [0.6, -0.4]), everyone, rounds=300)
    policy = fb.Policy(algorithm, **SIZES, rounds=300, sets=sets, seed=0)
    for _, round in pulls.groupby("round"):
        assert [policy.choose(agent, sets[0]) for agent in (2, 0, 1)] == round["arm"].iloc[
            [2, 0, 1]
        ].tolist()
        for pull in round.itertuples():
            policy.observe(pull.agent, pull.reward)
    assert policy.messages == pulls["messages"].sum() > 0


def test_bad_steps_are_refused_and_change_nothing():
    policy = fb.Policy(fb.OFUL(), **SIZES, rounds=2)
    arm = policy.choose(0, FEATURES[0])
    for call, message in [
        (lambda: policy.choose(3, FEATURES[0]), "agent must be below agents=3"),
        (lambda: policy.choose(0, FEATURES[0]), "agent 0 still awaits the reward"),
        (lambda: policy.choose(1, FEATURES[0].T), r"shape \[arms=4, dim=2\], got \[2, 4\]"),
        (lambda: policy.choose(1, FEATURES[0] * np.nan), "features holds nan"),
        (lambda: policy.choose(1, FEATURES[0], [False] * 4), "leaves no arm"),
        (lambda: policy.observe(1, 1.0), "agent 1 has no choice"),
        (lambda: policy.observe(0, np.nan), "reward must be a finite number"),
        (lambda: fb.Policy(fb.DELB(), **SIZES, rounds=9), "with sets= or env="),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    policy.observe(0, 2.0)
    x = FEATURES[0, arm]
    np.testing.assert_allclose(np.asarray(policy.state.estimate)[0], 2 * x / (1 + x @ x))
    policy.choose(1, FEATURES[1])
    with pytest.raises(ValueError, match="all of rounds=2 have been played"):
        policy.choose(2, FEATURES[2])


def stepped(algorithm, steps, reward=0.5, **options):
    policy = fb.Policy(algorithm, **{"agents": 1, "arms": 2, "dim": 2, "rounds": 10**6} | options)
    for _ in range(steps):
        policy.choose(0, np.eye(2))
        policy.observe(0, reward)
    return policy


def test_a_full_buffer_raises_at_once_and_a_known_delay_has_room():
    @fb.component
    class Counter(fb.UniformRandom):
        def init(self, problem, key):
            return 0

        def observe(self, problem, state, pull):
            return state + pull.active, False

    late = fb.links.Delayed(1200)
    with pytest.raises(ValueError, match=r"by round 4, .* more than 3 messages were in flight"):
        stepped(fb.Networked(Counter(), reward=late, buffer=3), 4)
    assert int(stepped(fb.Networked(Counter(), reward=late), 1300).state.algorithm) == 100
    with pytest.raises(ValueError, match="more than 3 messages were in flight"):
        fb.inspect(fb.Networked(Counter(), reward=late, buffer=3), ENV, TWO, rounds=9)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_rewards_are_learnt_once_and_in_order_and_the_state_is_kept_exactly(dtype):
    whole = np.dtype(dtype.replace("float", "int"))
    kept = {"most": np.iinfo(whole).max - np.ones(2, whole), "word": np.uint32(2**32 - 1)}
    kept |= {"flag": np.True_, "nothing": np.zeros((0, 2), dtype)}

    @fb.component
    class Diary(fb.UniformRandom):
        def init(self, problem, key):
            log = jax.numpy.zeros(2000)  # too long to be joined with the other leaves
            return {"log": log, "count": 0, "last": 0.0, "key": key, "kept": kept}

        def choose(self, problem, state, offer):
            return state["count"] % problem.arms

        def observe(self, problem, state, pull):
            log = state["log"].at[state["count"]].set(pull.reward + pull.features[0])
            return state | {"log": log, "count": state["count"] + 1, "last": pull.reward}, False

    policy, features = fb.Policy(Diary(), **SIZES, rounds=9, dtype=dtype), np.ones((4, 2))
    assert [policy.choose(agent, features) for agent in range(3)] == [0, 0, 0]
    features[:] = 0  # the user may fill the same array again
    policy.observe(2, 0.5)
    early = policy.state
    policy.observe(0, 0.25)
    policy.observe(1, -0.5)
    with pytest.raises(ValueError, match="holds nan"):
        policy.choose(0, features * np.nan)
    assert policy.choose(0, features) == 3
    for state, log in [(early, [1.5, 0, 0, 0]), (policy.state, [1.5, 1.25, 0.5, 0])]:
        assert np.asarray(state["log"])[:4].tolist() == log
        for name, value in kept.items():
            np.testing.assert_array_equal(np.asarray(state["kept"][name]), value, strict=True)


def test_a_turn_is_learnt_with_its_own_info_though_the_array_is_reused():
    @fb.component
    class WithContext(fb.envs.UniformBox):
        def draw(self, *arguments):
            return super().draw(*arguments)._replace(info={"context": jax.numpy.zeros(1)})

    @fb.component
    class Adds(fb.UniformRandom):
        def init(self, problem, key):
            return 0.0

        def observe(self, problem, state, pull):
            return state + pull.offer.info["context"][0], False

    policy, context = fb.Policy(Adds(), **SIZES, rounds=9, env=WithContext(2, 4)), np.zeros(1)
    for value in (1, 10, 100):
        context[0] = value
        policy.choose(0, FEATURES[0], info={"context": context})
        policy.observe(0, 0.0)
    assert float(policy.state) == 111


def test_while_debugging_observe_learns_at_once():
    seen = []

    @fb.component
    class Watched(fb.UniformRandom):
        def observe(self, problem, state, pull):
            seen.append(float(pull.reward))
            return state, False

    policy = stepped(Watched(), 0)
    with jax.disable_jit():
        policy.choose(0, np.eye(2))
        policy.observe(0, 0.25)
    assert seen == [0.25]


def test_a_run_that_simulate_would_fail_raises():
    @fb.component
    class Lost(fb.UniformRandom):
        def rounding_risk(self, problem, state):
            return np.nan

    with pytest.raises(ValueError, match=r"by round 5, Lost had failed"):
        stepped(Lost(), 5, rounds=5)
    with pytest.raises(ValueError, match=r"by round 1, Lost had failed"):
        fb.inspect(Lost(), ENV, TWO, rounds=5)


def test_privacy_noise_is_fresh_unless_a_seed_is_given():
    def noise():
        policy = stepped(fb.PrivateFedLinUCB(batch_length=1), 1, rounds=4)
        return np.asarray(policy.state.server.gram)

    assert not np.array_equal(noise(), noise())

    @fb.component
    class Noisy(fb.UniformRandom):
        def init(self, problem, key):
            return jax.random.key_data(key)

    np.testing.assert_array_equal(*(stepped(Noisy(), 0, seed=0).state for _ in range(2)))


@pytest.mark.parametrize(
    "algorithm", [fb.FedUCB(), fb.PrivateFedLinUCB(lazy=False), fb.Networked(fb.FedUCB())]
)
def test_a_budget_without_privacy_is_refused(algorithm):
    with pytest.raises(ValueError, match="priva"):
        stepped(algorithm, 0)


def test_rewards_past_the_assumed_scale_are_refused_and_a_given_scale_is_followed():
    with pytest.raises(ValueError, match=r"rewards average 4, .* reward_scale="):
        stepped(fb.OFUL(), 10, reward=4)
    for policy in (stepped(fb.OFUL(), 20, 4, reward_scale=5), stepped(fb.OFUL(beta=5), 20, 4)):
        assert np.asarray(policy.state.diagonal).min() > 1  # it has tried both arms


def test_an_unknown_noise_is_asked_for():
    with pytest.raises(ValueError, match="give noise_std="):
        fb.Policy(fb.DELB(), agents=2, arms=2, dim=2, rounds=9, sets=np.eye(2)[None])
    with pytest.raises(ValueError, match=r"about their means; give noise_std=$"):
        fb.Policy(fb.FedLinUCB.paper(), agents=2, arms=2, dim=2, rounds=9)
