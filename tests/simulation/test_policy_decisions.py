"""A `Policy` takes rewards late, out of order or never, and gives the chances of its choices."""

import concurrent.futures
import pickle
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import ndtr

import fedjax_bandits as fb
from fedjax_bandits.simulation.policy_decisions import Pending

RNG = np.random.default_rng(0)
PULLS, AGENTS = 120, 3
FEATURES = RNG.uniform(-0.5, 0.5, (PULLS, 4, 2))
REWARDS = FEATURES @ [0.6, -0.4] + 0.1 * RNG.normal(size=(PULLS, 4))
SIZES = {"agents": AGENTS, "arms": 4, "dim": 2}


@fb.component
class Totals(fb.UniformRandom):
    """Sums each agent's rewards times their features, and notes the rounds of the last pull."""

    def init(self, problem, key):
        return jnp.zeros((problem.agents, problem.dim)), jnp.zeros(2, jnp.int32)

    def observe(self, problem, state, pull):
        rounds = jnp.stack([pull.offer.round, pull.round])
        return (state[0].at[pull.agent].add(pull.reward * pull.features), rounds), False


@pytest.fixture(scope="module")
def totals():
    return fb.Policy(Totals(), **SIZES, rounds=10**6)


def test_each_reward_is_learnt_once_with_its_own_offer_and_a_bad_one_changes_nothing(totals):
    expected, shown = np.array(totals.state[0]), np.empty((4, 2))
    decisions = []
    for pull in range(40):
        shown[:] = FEATURES[pull]  # the user may fill the same array again
        decisions.append(totals.decide(pull % AGENTS, shown))
    first, ticket = decisions[0], decisions[1].ticket
    totals.observe(first, 0.0)
    stranger = type(first)(first._origin + 1, first._number + 1, first._record)
    for given, reward, message in [
        (first, 1.0, r"Decision\(arm=\d, agent=0, round=\d+\) has had its reward already"),
        (first.ticket, 1.0, "has had its reward already"),
        (pickle.loads(pickle.dumps(first)), 1.0, "has had its reward already"),
        (stranger, 1.0, "was made by another policy"),
        (ticket[:40] + ticket[44:], 1.0, "is not a decision's ticket, or it was altered"),
        ("né", 1.0, "is not a decision's ticket"),
        (1, 1.0, "pass what decide returned"),
        (None, 1.0, "observe needs a decision"),
        *((ticket, bad, "reward must be a finite number") for bad in (np.nan, 1e200, "1", None)),
    ]:
        with pytest.raises(ValueError, match=message):
            totals.observe(given, reward)

    for pull in [*RNG.permutation(range(10, 40)), 1]:
        decision = decisions[pull]
        totals.observe(decision if pull % 2 else decision.ticket, REWARDS[pull, decision.arm])
        expected[pull % AGENTS] += REWARDS[pull, decision.arm] * FEATURES[pull, decision.arm]
    np.testing.assert_allclose(totals.state[0], expected)
    assert np.asarray(totals.state[1]).tolist() == [decisions[1].round, decisions[-1].round]


def test_memory_does_not_grow_while_no_reward_comes(totals):
    first = totals.decide(0, FEATURES[0])
    tracemalloc.start()
    for _ in range(2000):
        totals.decide(0, FEATURES[0])
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert grown < 8 * 2000
    totals.observe(first, 1.0)
    assert np.asarray(totals.state[1]).tolist() == [first.round, first.round + 2000]


def test_a_decision_and_a_click_may_be_given_by_name(totals):
    before = np.asarray(totals.state[0])[0]
    first, second = (totals.decide(0, np.ones((4, 2))) for _ in range(2))
    with pytest.raises(ValueError, match="either agent or decision"):
        totals.observe(0, 1.0, decision=first)
    totals.observe(decision=first, reward=True)
    totals.observe(decision=second.ticket, reward=False)
    totals.choose(0, np.ones((4, 2)))
    totals.observe(agent=0, reward=2.0)
    np.testing.assert_allclose(np.asarray(totals.state[0])[0] - before, 3)


def test_a_copy_keeps_only_the_origins_that_await_a_reward():
    pending, made, unanswered = Pending(60), [], {4, 7, 8, 9, 47}
    record = bytes(64)
    for number in range(60):
        made.append(pending.add(number, record))
        if number not in unanswered:
            pending.remove(made[-1])
        if number % 3 == 2:
            arrays, earlier, pending = pending.arrays(), pending, Pending(60)
            pending.restore(arrays)
            assert len(arrays["origins"]) == len({n // 3 for n in unanswered if n <= number})
        if number == 8:  # its number is one that the copy will await too
            after_the_save = earlier.add(9, record)
    for number, decision in enumerate(made):
        if number in unanswered:
            assert pending.record_of(decision) == record
        else:
            with pytest.raises(ValueError, match="has had its reward already"):
                pending.record_of(decision)
    with pytest.raises(ValueError, match=r"\) was made by another policy, or after the save"):
        pending.record_of(after_the_save)


def test_threads_may_share_a_policy(totals):
    def pull(_):
        totals.observe(totals.decide(0, np.ones((4, 2))), 1.0)

    before = np.asarray(totals.state[0])[0]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(pull, range(400)))
    np.testing.assert_allclose(np.asarray(totals.state[0])[0] - before, 400)


def test_the_chance_of_the_next_choice_is_never_zero(totals):
    mask = [True, False, True, True]
    chances = totals.probabilities(0, FEATURES[0], mask, samples=30_001)
    np.testing.assert_allclose(chances, np.divide(mask, 3), atol=0.01)
    assert (chances[1], chances.sum()) == (0, pytest.approx(1))
    for _ in range(20):
        chances = totals.probabilities(0, FEATURES[0], samples=1)
        assert chances[totals.decide(0, FEATURES[0]).arm] == 1
    for samples in (0, 0.5, 10**9):
        with pytest.raises(ValueError, match="samples must be"):
            totals.probabilities(0, FEATURES[0], samples=samples)


@pytest.mark.slow
def test_the_chances_of_thompson_sampling_are_those_of_its_normal_law():
    policy = fb.Policy(fb.OFUL(beta=0.5, choice="thompson"), agents=1, arms=2, dim=2, rounds=5)
    gram, total = np.eye(2), np.zeros(2)
    for features in FEATURES[:5, :2]:
        x = features[policy.choose(0, features)]
        policy.observe(0, x[0])  # it is not learnt yet, and the last comes after the last round
        gram, total = gram + np.outer(x, x), total + x[0] * x
        gap = np.linalg.solve(gram, [1, -1])
        chance = ndtr(gap @ total / (0.5 * (gap @ [1, -1]) ** 0.5))
        found = policy.probabilities(0, np.eye(2), samples=100_000)
        np.testing.assert_allclose(found, [chance, 1 - chance], atol=0.008)


def play(policy, agents, delays, certain=False):
    """Give each reward `delays[pull]` pulls later, or never if that is -1. Return the arms."""
    decisions = []
    for pull, agent in enumerate(agents):
        chances = certain and policy.probabilities(agent, FEATURES[pull], samples=2)
        decisions.append(policy.decide(agent, FEATURES[pull]))
        assert not certain or chances[decisions[-1].arm] == 1
        for made in np.flatnonzero((np.arange(PULLS) + delays == pull) & (delays >= 0)):
            policy.observe(decisions[made], REWARDS[made, decisions[made].arm])
    return [decision.arm for decision in decisions]


def plain_dislinucb(agents, width, delays, threshold):
    """Agents learn from a round's rewards as it ends, and from late ones at once."""
    shared, unsent = np.eye(2, 3), np.zeros((AGENTS, 2, 3))
    arms, held, synced, syncs, is_open = [], [], 0, 0, False

    def learn(pull):
        x = FEATURES[pull, arms[pull]]
        unsent[agents[pull]] += np.outer(x, [*x, REWARDS[pull, arms[pull]]])

    def is_due(round):
        gains = np.log(np.linalg.det((shared + unsent)[..., :2]) / np.linalg.det(shared[:, :2]))
        return ((round - synced) * gains > threshold).any()

    def end(round):
        nonlocal synced, syncs, is_open
        while held:
            learn(held.pop())
        if is_due(round):
            shared[:], unsent[:], synced, syncs = shared + unsent.sum(0), 0, round, syncs + 1
        is_open = False

    for pull, agent in enumerate(agents):
        if pull % width == 0 and is_open:
            end(pull // width)
        round, is_open, sums = pull // width + 1, True, shared + unsent[agent]
        solved = np.linalg.solve(sums[:, :2], FEATURES[pull].T)
        arms.append(np.argmax(sums[:, 2] @ solved + np.sum(FEATURES[pull].T * solved, 0) ** 0.5))
        for made in np.flatnonzero((np.arange(PULLS) + delays == pull) & (delays >= 0)):
            if made // width + 1 < round:
                learn(made)
            elif len(held := [*held, made]) == width:
                end(round)
    return arms, syncs


@pytest.mark.parametrize("everyone", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_agents_that_act_at_once_end_each_round_once_whatever_comes(everyone):
    rng = np.random.default_rng(1)
    agents = rng.permuted(np.tile(range(AGENTS), (PULLS // AGENTS, 1)), axis=1).ravel()
    delays = rng.choice([-1, 0, 1, 7], PULLS, p=[0.1, 0.6, 0.15, 0.15])
    width = AGENTS if everyone else 1
    arms, syncs = plain_dislinucb(agents, width, delays, threshold=0.3)
    algorithm = fb.DisLinUCB(threshold=0.3)
    policy = fb.Policy(algorithm, **SIZES, rounds=PULLS // width, everyone=everyone)
    assert play(policy, agents, delays, certain=not everyone) == arms
    assert policy.messages == 2 * AGENTS * syncs > 20


@pytest.mark.slow
def test_late_rewards_are_learnt_as_over_a_link_that_delays_them():
    delays = np.random.default_rng(2).choice([-1, 0, 5], PULLS)
    # The link delivers as a round opens, which is just after the decision before.
    table = np.tile(np.where(delays > 0, delays + 1, delays)[:, None], AGENTS)
    agents, algorithm = np.arange(PULLS) % AGENTS, fb.FedLinUCB(0.1)
    delayed = fb.Networked(algorithm, reward=fb.links.Recorded(table))
    env, arrivals = fb.envs.Recorded(FEATURES, REWARDS), fb.arrivals.Recorded(agents, AGENTS)
    pulls = fb.inspect(delayed, env, arrivals, rounds=PULLS)
    policy = fb.Policy(algorithm, **SIZES, rounds=PULLS, seed=0)
    assert play(policy, agents, delays) == pulls["arm"].tolist()


@pytest.mark.parametrize("at_once", [True, False])
def test_an_algorithm_that_cannot_wait_says_why_and_goes_on_once_it_has_the_reward(at_once):
    @fb.component
    class Hasty(fb.UniformRandom):
        simultaneous = at_once

        def choose(self, problem, state, offer):
            return 0 * offer.agent

        def refuses_link(self, direction):
            return "it is hasty"

    policy = fb.Policy(Hasty(), **SIZES, rounds=9, everyone=False)
    first = policy.decide(0, FEATURES[0])
    with pytest.raises(ValueError, match="Hasty cannot take one late, since it is hasty"):
        policy.decide(1, FEATURES[0])
    policy.observe(first, 1.0)
    assert policy.decide(1, FEATURES[0]).round == 2


@pytest.mark.slow
def test_it_stops_where_simulate_does_and_then_plays_its_answer():
    algorithm, sets = fb.FALinPE(0.1, epsilon=0.2), FEATURES[:1]
    env = fb.envs.Pool.from_arrays(sets, [0.6, -0.4])
    pulls = fb.inspect(algorithm, env, fb.arrivals.Uniform(AGENTS), rounds=5000)
    policy = fb.Policy(algorithm, **SIZES, rounds=5000)
    for pull in pulls.itertuples():
        assert not policy.stopped
        decision = policy.decide(pull.agent, sets[0])
        assert decision.arm == pull.arm
        policy.observe(decision, pull.reward)
    best = np.argmax(sets[0] @ [0.6, -0.4])
    for one in (policy, pickle.loads(pickle.dumps(policy))):
        assert (one.stopped, one.answer) == (True, best)
    state = policy.state
    for _ in range(30):
        assert policy.choose(0, sets[0]) == best
        policy.observe(0, -1.0)
    np.testing.assert_equal(*jax.device_get([policy.state, state]))
    assert policy.messages == pulls["messages"].sum() > 0
    with pytest.raises(ValueError, match="must be the same in every offer"):
        policy.decide(0, FEATURES[1])
