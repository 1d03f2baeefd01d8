"""The lemmas of He et al. (2022), for any order of arrivals."""

import functools
import itertools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fedjax_bandits as fb

AGENTS, ARMS, DIM, ROUNDS = 4, 5, 3, 120

orders = st.lists(st.integers(0, AGENTS - 1), min_size=1, max_size=ROUNDS)
alphas = st.floats(0.02, 4)
seeds = st.integers(0, 10**6)
examples = settings(max_examples=40, deadline=None, derandomize=True, database=None)


@functools.cache
def draws(seed):
    rng = np.random.default_rng(seed)
    features = rng.uniform(-1, 1, (ROUNDS, ARMS, DIM)) / DIM**0.5
    theta = rng.uniform(-1, 1, DIM) / DIM**0.5
    means = features @ theta
    return fb.envs.Recorded(features, means + 0.5 * rng.normal(size=means.shape), means), theta


def play(algorithm, order, seed, width=1):
    """Nobody acts after `order` ends, so the final state is the state at any chosen round."""
    ids = np.full(ROUNDS, -1)
    ids[: len(order)] = order
    arrivals = fb.arrivals.Recorded(ids.reshape(-1, width), AGENTS)
    with jax.enable_x64():
        run = fb.rollout(
            algorithm, draws(seed)[0], arrivals, jax.random.key(0), rounds=ROUNDS // width
        )
    return jax.tree.map(np.asarray, run)


def chosen(run, seed):
    arms = run.arms[run.arms >= 0]
    env, index = draws(seed)[0], (np.arange(len(arms)), arms)
    return env.features[index], env.rewards[index]


@pytest.mark.parametrize("make", [fb.FedLinUCB, lambda a: fb.AsyncLinUCB(1 + a), fb.DisLinUCB])
@examples
@given(orders, alphas, seeds)
def test_no_pull_is_lost_or_counted_twice(make, order, alpha, seed):
    run = play(make(alpha), order, seed)
    features, rewards = chosen(run, seed)
    server, unsent = run.state.server.sums, run.state.agents.unsent
    np.testing.assert_allclose(
        server.gram[0] + unsent.gram.sum((0, 1)), features.T @ features, atol=1e-11
    )
    np.testing.assert_allclose(
        server.reward_sum[0] + unsent.reward_sum.sum((0, 1)), rewards @ features, atol=1e-11
    )
    assert server.pulls.sum() + unsent.pulls.sum() == run.pulls[-1] == len(order)
    means = draws(seed)[0].means[: len(order)]
    gaps = means.max(axis=1) - means[np.arange(len(order)), run.arms[run.arms >= 0]]
    np.testing.assert_allclose(run.regret[: len(order)], gaps.cumsum(), atol=1e-11)


@examples
@given(orders, alphas, seeds)
def test_lemma_6_5_the_server_dominates_unsent_data(order, alpha, seed):
    state = play(fb.FedLinUCB(alpha), order, seed).state
    margin = np.eye(DIM) + state.server.sums.gram - state.agents.unsent.gram / alpha
    assert np.linalg.eigvalsh(margin).min() >= 0


@examples
@given(orders, alphas, seeds)
def test_lemma_6_5_the_latest_download_holds_a_share_of_all_data(order, alpha, seed):
    # The lemma's agent has acted alone since its download. That no other has uploaded is enough.
    run = play(fb.FedLinUCB(alpha), order, seed)
    features, agents = chosen(run, seed)[0], run.state.agents
    factor = agents.downloaded.factor[agents.synced_round.argmax(), 0]  # F F' = V^-1
    everything = np.eye(DIM) + features.T @ features
    assert np.linalg.eigvalsh(factor.T @ everything @ factor).max() <= 1 + AGENTS * alpha


@examples
@given(orders, alphas, seeds)
def test_lemma_6_2_few_messages_while_the_determinant_doubles(order, alpha, seed):
    order = np.resize(order, ROUNDS)
    run = play(fb.FedLinUCB(alpha), order, seed)
    messages = run.messages.sum(axis=1)
    server, unsent, determinants = np.eye(DIM), np.zeros((AGENTS, DIM, DIM)), []
    for agent, x, sent in zip(
        order, chosen(run, seed)[0], np.diff(messages, prepend=0), strict=True
    ):
        unsent[agent] += np.outer(x, x)
        if sent:
            server, unsent[agent] = server + unsent[agent], 0
        determinants.append(np.linalg.det(server))
    last_within_double = np.searchsorted(determinants, 2 * np.array(determinants), "right") - 1
    assert (messages[last_within_double] - messages).max() <= 2 * (AGENTS + 1 / alpha)
    most = fb.bounds.fedlinucb_messages(run.pulls, agents=AGENTS, dim=DIM, alpha=alpha)
    assert (messages <= most).all()


def long_run(order, alpha, seed):
    """Play the paper's radius until an ellipsoid is far smaller than theta."""
    rounds, noise_std, rng = 20_000, 0.1, np.random.default_rng(seed)
    theta = draws(seed)[1] / np.linalg.norm(draws(seed)[1])
    features = rng.uniform(-1, 1, (rounds, ARMS, DIM)) / DIM**0.5
    means = features @ theta
    env = fb.envs.Recorded(features, means + noise_std * rng.normal(size=means.shape), means)
    arrivals = fb.arrivals.Recorded(np.resize(order, rounds), AGENTS)
    algorithm = fb.FedLinUCB.paper(
        agents=AGENTS, dim=DIM, rounds=rounds, noise_std=noise_std, theta_norm=1, alpha=alpha
    )
    with jax.enable_x64():
        run = fb.rollout(algorithm, env, arrivals, jax.random.key(0), rounds=rounds, record=rounds)
    return jax.tree.map(np.asarray, run), env, theta, algorithm.beta


@settings(examples, max_examples=10)
@given(orders, st.floats(0.02, 1), seeds)
def test_lemma_c_1_theta_stays_in_every_ellipsoid(order, alpha, seed):
    run, _, theta, beta = long_run(order, alpha, seed)
    models = run.state.agents.downloaded

    def distance(point):
        errors = np.linalg.solve(models.factor, (models.estimate - point)[..., None])
        return np.linalg.norm(errors, axis=-2).max()

    assert distance(theta) <= beta < distance(theta / 2)


@settings(examples, max_examples=5)
@given(orders, st.floats(0.02, 1), seeds)
def test_lemma_c_2_each_regret_is_within_twice_the_width(order, alpha, seed):
    run, env, _, beta = long_run(order, alpha, seed)
    played = np.arange(len(run.arms)), run.arms[:, 0]
    server, unsent = np.eye(DIM), np.zeros((AGENTS, DIM, DIM))
    inverses, variances = [server] * AGENTS, []
    uploads = np.diff(run.messages[:, 0], prepend=0)
    for agent, x, sent in zip(itertools.cycle(order), env.features[played], uploads):
        variances.append(x @ inverses[agent] @ x)
        unsent[agent] += np.outer(x, x)
        if sent:
            server, unsent[agent] = server + unsent[agent], 0
            inverses[agent] = np.linalg.inv(server)
    limits, regrets = 2 * beta * np.sqrt(variances), env.means.max(axis=1)[:, None] - env.means
    assert (regrets[played] <= limits).all()
    assert (regrets[:, 0] > limits).mean() > 0.1  # as an arm picked blindly would often be


@pytest.mark.slow
@examples
@given(st.lists(st.permutations(range(AGENTS)), min_size=60, max_size=60), alphas, seeds)
def test_the_episodic_form_equals_the_one_agent_form(episodes, alpha, seed):
    order = np.array(episodes)[:, :2].ravel()
    single, episodic = (play(fb.FedLinUCB(alpha), order, seed, width) for width in (1, 2))
    np.testing.assert_array_equal(episodic.arms.ravel(), single.arms.ravel())
    np.testing.assert_array_equal(episodic.messages, single.messages[1::2])
    np.testing.assert_allclose(episodic.regret, single.regret[1::2], rtol=1e-12)
