"""The algorithms on a graph, against check values, NumPy, and messages passed one by one."""

from types import SimpleNamespace

import jax
import networkx as nx
import numpy as np
import pytest

import fedjax_bandits as fb
from benchmarks.baselines import plain_graphs as plain
from fedjax_bandits.algorithms.gossip import rc_dlucb
from tests._jax.forms import forms_for

ROUNDS, AGENTS, ARMS, DIM = 200, 6, 5, 3
EVERYONE, RING = fb.arrivals.Everyone(AGENTS), plain.ring(AGENTS)
ALGORITHMS = {
    "MPUCB": fb.MPUCB(hops=2),
    "DDUCB": fb.DDUCB(),
    "DLUCB": fb.DLUCB(),
    "RCDLUCB": fb.RCDLUCB(threshold=5),
}
STEPS = {"DDUCB": 7, "DLUCB": 6, "RCDLUCB": 5}
DELAYS = np.random.default_rng(1).choice([0, 0, 0, 0, 1, 2, 9, -1], (ROUNDS, AGENTS))


def draws(name, seed):
    """Return the features, means and rewards. Seed 0 gives the problem of the check values."""
    rng = np.random.default_rng(seed)
    features = rng.uniform(-1, 1, (ROUNDS, AGENTS, ARMS, DIM)) / np.sqrt(DIM)
    noise = rng.normal(size=(ROUNDS, AGENTS, 1))
    if name in plain.LINEAR:
        means = features @ [0.6, -0.8, 0]
        return features, means, means + 0.1 * noise
    means = np.broadcast_to([0.5, 0.5, 1, 0.5, 0.5], (ROUNDS, AGENTS, ARMS))
    return np.ones_like(features), means, means + noise


def play(algorithm, features, means, rewards, arrivals=EVERYONE, **options):
    rows = (np.reshape(x, (-1, *x.shape[2:])) for x in (features, rewards, means))
    env = fb.envs.Recorded(*rows, **options)
    with jax.enable_x64():
        run = jax.device_get(fb.rollout(algorithm, env, arrivals, 0, rounds=ROUNDS, record=ROUNDS))
    assert not run.failed
    return run


def over(delays, algorithm):
    return fb.Networked(algorithm, peer=fb.links.Recorded(delays))


def in_numpy(name, graph, features, rewards, **settings):
    if name in plain.K_ARMED:
        return plain.K_ARMED[name](graph, rewards, **settings)
    return plain.LINEAR[name](graph, features, rewards, **settings)


def assert_played(run, arms, messages, scalars):
    np.testing.assert_array_equal(run.arms, arms)
    assert run.messages[-1].tolist() == [0, 0, messages]
    assert run.scalars[-1].tolist() == [0, 0, scalars]


@pytest.mark.parametrize("has_link", [False, True], ids=["directly", "over an idle link"])
@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("MPUCB", (149.5, 2_400, 28_704)),
        ("DDUCB", (136.5, 2_340, 23_400)),
        ("DLUCB", (10.019885, 2_400, 341_280)),
        ("RCDLUCB", (9.907065, 540, 6_480)),
    ],
)
def test_the_check_values(name, wanted, has_link):
    algorithm = over(0 * DELAYS, ALGORITHMS[name]) if has_link else ALGORITHMS[name]
    run = play(algorithm, *draws(name, 0))
    found = run.regret[-1], run.messages[-1].sum(), run.scalars[-1].sum()
    assert found == pytest.approx(wanted, abs=1e-6, rel=0)


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("MPUCB", {"hops": 2, "noise_std": 0.7, "xi": 0.5}),
        ("DDUCB", {"noise_std": 0.7, "eta": 3}),
        ("DLUCB", {"beta": 0.4, "ridge": 2}),
        ("RCDLUCB", {"beta": 0.4, "ridge": 2, "threshold": 0.7}),
    ],
)
def test_it_plays_the_arms_of_numpy_on_other_draws(name, settings, seed):
    features, means, rewards = draws(name, seed)
    run = play(getattr(fb, name)(**settings), features, means, rewards)
    assert_played(run, *in_numpy(name, RING, features, rewards, **settings))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "graph", "settings"),
    [
        ("MPUCB", nx.DiGraph([(0, 1), (1, 2), (2, 3), (3, 4), (4, 1), (5, 2)]), {}),
        ("DDUCB", nx.star_graph(AGENTS - 1), {"accuracy": 0.5}),
        ("DLUCB", nx.complete_graph(AGENTS), {}),
        ("RCDLUCB", nx.path_graph(AGENTS), {}),
    ],
)
def test_and_on_other_graphs(name, graph, settings):
    features, means, rewards = draws(name, 4)
    run = play(getattr(fb, name)(graph, **settings), features, means, rewards)
    matrix = nx.to_numpy_array(graph, range(AGENTS), dtype=bool)
    assert_played(run, *in_numpy(name, matrix, features, rewards, **settings))


@pytest.mark.slow
def test_so_does_the_form_for_accelerators():
    features, means, rewards = draws("MPUCB", 4)
    with forms_for("gpu"):
        run = play(fb.MPUCB(), features, means, rewards)
    assert_played(run, *plain.mpucb(RING, rewards))


def pass_records(edges, delays, ids, hops):
    """Return the (round, agent) of each pull that each agent ends up knowing, and the traffic."""
    known, unsent = ([set() for _ in range(AGENTS)] for _ in range(2))
    in_flight, messages, scalars = {}, 0, 0

    def deliver(moment):
        for receiver, records in in_flight.pop(moment, []):
            unsent[receiver] |= records - known[receiver]
            known[receiver] |= records

    for round in range(1, ROUNDS + 1):
        deliver(round)
        for agent in ids[round - 1]:
            known[agent].add((round, agent))
            unsent[agent].add((round, agent))
        for agent in range(AGENTS):
            records, unsent[agent] = {x for x in unsent[agent] if round - x[0] < hops}, set()
            receivers = set(np.flatnonzero(edges[round - 1, agent])) - {agent} if records else ()
            messages, scalars = (
                messages + len(receivers),
                scalars + 4 * len(receivers) * len(records),
            )
            if (delay := delays[round - 1, agent]) >= 0:
                in_flight.setdefault(round + delay, []).extend((to, records) for to in receivers)
        deliver(round)
    return known, messages, scalars


def test_mpucb_counts_each_record_once_on_a_changing_graph_with_idle_agents_and_a_failing_link():
    rng, (features, means, rewards) = np.random.default_rng(2), draws("MPUCB", 5)
    edges = rng.random((ROUNDS, AGENTS, AGENTS)) < 0.4
    ids = rng.permuted(np.tile(np.arange(AGENTS), (ROUNDS, 1)), axis=1)[:, :2]
    algorithm = over(DELAYS, fb.MPUCB(fb.graphs.Recorded(edges)))
    arrivals = fb.arrivals.Recorded(ids, AGENTS)
    run = play(algorithm, features[:, :2], means[:, :2], rewards[:, :2], arrivals)

    known, messages, scalars = pass_records(edges, DELAYS, ids, hops=3)
    wanted = np.zeros((AGENTS, ARMS, 2))
    for agent, pulls in enumerate(known):
        for round, puller in pulls:
            slot = ids[round - 1].tolist().index(puller)
            arm = run.arms[round - 1, slot]
            wanted[agent, arm] += rewards[round - 1, slot, arm], 1
    np.testing.assert_allclose(np.stack(run.state.algorithm.agents.known, -1), wanted, atol=1e-9)
    assert (run.messages[-1, 2], run.scalars[-1, 2]) == (messages, scalars)


def weights_despite_losses(first, steps):
    """Return what gossip from round `first` on makes of the identity. Late messages are lost."""
    eigenvalue, earlier, current = 2 / 3, None, np.eye(AGENTS)
    scales = np.cosh(np.arange(steps + 1) * np.arccosh(1 / eigenvalue))
    for step in range(steps):
        heard = RING * (DELAYS[first - 1 + step] == 0) / 3
        plain = (heard + np.diag(1 - heard.sum(axis=1))) @ current
        following = plain
        if step:
            fast = 2 * plain * scales[step] / eigenvalue - scales[step - 1] * earlier
            heard_both = np.count_nonzero(heard, axis=1)[:, None] == 2
            following = np.where(heard_both, fast / scales[step + 1], plain)
        earlier, current = current, following
    return current


def over_losses(name, algorithm):
    """Play over `DELAYS`. Return the agents' last states, and the arms, features and rewards."""
    features, means, rewards = draws(name, 6)
    run = play(over(DELAYS, algorithm), features, means, rewards)
    pulled = (*np.indices(run.arms.shape), run.arms)
    return run.state.algorithm.agents, run.arms, features[pulled], rewards[pulled]


def test_dducb_takes_its_own_value_for_one_that_is_late_or_lost():
    agents, arms, _, rewards = over_losses("DDUCB", ALGORITHMS["DDUCB"])
    pulls, steps = np.eye(ARMS)[arms] * rewards[..., None], STEPS["DDUCB"]
    ends = range(ARMS, ROUNDS - steps + 1, steps)
    wanted = sum(
        weights_despite_losses(end + 1, steps) @ pulls[max(0, end - steps) : end].sum(axis=0)
        for end in ends
    )
    np.testing.assert_allclose(agents.mixed.reward_sum, wanted, atol=1e-9)


def test_so_does_dlucb():
    agents, _, x, y = over_losses("DLUCB", ALGORITHMS["DLUCB"])
    steps = STEPS["DLUCB"]
    rounds = ROUNDS - steps + 1
    weights = np.array([AGENTS * weights_despite_losses(t + 1, steps) for t in range(rounds)]) ** 2
    x, y = x[:rounds], y[:rounds]
    np.testing.assert_allclose(agents.held.gram[:, 0], np.einsum("tij,tja,tjb->iab", weights, x, x))
    np.testing.assert_allclose(
        agents.held.reward_sum[:, 0], np.einsum("tij,tja,tj->ia", weights, x, y)
    )


def test_so_does_rc_dlucb_and_it_keeps_its_matrices_positive():
    agents, _, x, _ = over_losses("RCDLUCB", fb.RCDLUCB(threshold=0))
    steps, wanted = STEPS["RCDLUCB"], 0
    for call in range(1, ROUNDS - steps + 1, steps + 1):
        sent = x[max(0, call - steps - 1) : call]
        weights = weights_despite_losses(call + 1, steps)
        wanted += AGENTS * np.einsum("ij,tja,tjb->iab", weights, sent, sent)
    np.testing.assert_allclose(agents.held.gram[:, 0], wanted)

    # These losses leave no negative eigenvalue, so give one agent a result that has one.
    agent = jax.tree.map(lambda rows: rows[0], agents)
    result = agent.travelling.current._replace(gram=np.diag([1.0, -2, 3])[None])
    agent = agent._replace(travelling=agent.travelling._replace(current=result))
    with jax.enable_x64():
        ended = rc_dlucb._end_phase(agent, SimpleNamespace(agents=AGENTS, reliable=False), 1.0)
    added = np.asarray(ended.held.gram[0]) - agent.held.gram[0]
    np.testing.assert_allclose(added, AGENTS * np.diag([1, 0, 3]), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", plain.LINEAR)
def test_a_model_for_each_arm_is_one_model_of_block_features(name):
    features, means, rewards = draws(name, 7)
    settings = {"accuracy": 0.1} | ({"threshold": 20} if name == "RCDLUCB" else {})
    blocks = (features[..., None, :] * np.eye(ARMS)[..., None]).reshape(*means.shape, -1)
    run = play(getattr(fb, name)(**settings), features, means, rewards, per_arm=True)
    np.testing.assert_array_equal(run.arms, in_numpy(name, RING, blocks, rewards, **settings)[0])


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize(
    ("graph", "reason"),
    [
        (fb.graphs.Random(0.5), "must be fixed"),
        (nx.cycle_graph(AGENTS, nx.DiGraph), "must be undirected"),
        (np.zeros((AGENTS, AGENTS)), "must be connected"),
    ],
)
def test_chebyshev_gossip_refuses_a_graph_that_it_cannot_average_over(name, graph, reason):
    with pytest.raises(ValueError, match=reason):
        getattr(fb, name)(graph)


def simulate(algorithm, env=None, agents=AGENTS):
    env = env or fb.envs.Arms([0, 1])
    return fb.simulate(algorithm, env, fb.arrivals.Everyone(agents), rounds=9)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: simulate(fb.MPUCB(), fb.envs.UniformBox(2, 3)), "needs fixed arms"),
        (lambda: simulate(fb.DDUCB(), fb.envs.Pool(2, 3, sets=2)), "needs fixed arms"),
        (lambda: simulate(fb.DLUCB(nx.path_graph(4))), "4 nodes, but there are 6 agents"),
        (lambda: simulate(fb.MPUCB(), agents=10**4), "10,000 agents is too large"),
        (lambda: simulate(fb.RCDLUCB(), agents=10**4), "10,000 agents is too large"),
        (lambda: fb.Networked(fb.MPUCB(), reward=fb.links.Delayed(1)), "one record for each round"),
        (lambda: fb.Networked(fb.DLUCB(), reward=fb.links.Delayed(1)), "one row in each round"),
        (lambda: fb.Networked(fb.DDUCB(), up=fb.links.Delayed(1)), "no server"),
        (lambda: fb.MPUCB(hops=0), "hops"),
        (lambda: fb.MPUCB(xi=-1), "xi"),
        (lambda: fb.DDUCB(noise_std=-1), "noise_std"),
        (lambda: fb.DDUCB(eta=-1), "eta"),
        (lambda: fb.DDUCB(accuracy=None), "accuracy"),
        (lambda: fb.DLUCB(accuracy=1), "accuracy"),
        (lambda: fb.RCDLUCB(ridge=0), "ridge"),
        (lambda: fb.RCDLUCB(threshold=-1), "threshold"),
    ],
)
def test_what_cannot_work_is_refused_before_compiling(build, reason, compiles):
    with pytest.raises(ValueError, match=reason):
        build()
    assert not compiles


def test_arms_that_an_env_shuffles_without_saying_so_are_refused():
    with pytest.raises(ValueError, match="needs fixed arms"):
        simulate(fb.MPUCB(), fb.envs.PartlyShared(3, 4, 1))


@pytest.mark.slow
def test_losses_on_a_long_ring_do_not_make_dducb_play_at_random():
    lossy = fb.Networked(fb.DDUCB("ring", 1), peer=fb.links.Lossy(0.6))
    env, everyone = fb.envs.Arms([0.5, 0.5, 1, 0.5, 0.5]), fb.arrivals.Everyone(30)
    result = fb.simulate(lossy, env, everyone, rounds=2000, seeds=2, record=1)
    assert result["regret"].max() < 0.25 * (30 * 2000 * 0.4)  # a quarter of uniform play's


@pytest.mark.slow
def test_rounding_and_late_links_in_a_tracked_sweep_that_is_extended(tmp_path):
    link = fb.links.chain(fb.links.Quantized(4), fb.links.Delayed(0, law="geometric"))
    entries = {}
    for name, algorithm in ALGORITHMS.items():
        entries |= fb.sweep(fb.Networked(algorithm, peer=link), name, rounds=[0, 2])
    problem = fb.envs.Arms([0.1, 0.9, 0.5], noise_std=0.1), EVERYONE
    options = {"seeds": 2, "track": ["agent_messages"]}
    whole = fb.simulate(entries, *problem, rounds=300, **options)
    fb.simulate(entries, *problem, rounds=150, checkpoint=tmp_path / "work.npz", **options)
    grown = fb.simulate(entries, *problem, rounds=300, checkpoint=tmp_path / "work.npz", **options)

    final, again = (result.isel(round=-1) for result in (whole, grown))
    np.testing.assert_allclose(again["regret"], final["regret"])
    np.testing.assert_array_equal(final["agent_messages"].sum("agent"), final["messages"][..., 2])
    assert (final["regret"] < 0.4 * 300 * AGENTS / 3).all()  # uniform play has 0.4 for each pull
    assert (final["bits"][2:] == 4 * final["scalars"][2:]).all()


@pytest.mark.slow
def test_the_checker_finds_a_shortcut_that_differs_from_the_messages():
    @fb.component
    class Thrifty(fb.DDUCB):
        def gossip_directly(self, problem, agents, round):
            return super().gossip_directly(problem, agents, round)[0], problem.arms

    with pytest.raises(ValueError, match="gossip_directly changes the traffic in round 7"):
        fb.check_algorithm(Thrifty())


def test_a_subclass_that_replaces_a_step_sends_its_messages():
    @fb.component
    class Deaf(fb.MPUCB):
        def receive(self, problem, agent, inbox, now):
            return agent

    def relay_of(algorithm):
        run = jax.eval_shape(
            lambda: fb.rollout(algorithm, fb.envs.Arms([0]), EVERYONE, 0, rounds=1)
        )
        return type(run.state.agents.relay).__name__

    assert [relay_of(fb.MPUCB()), relay_of(Deaf())] == ["Recent", "Relay"]
