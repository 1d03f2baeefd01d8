import dataclasses
import math

import jax
import networkx as nx
import numpy as np
import pytest
import scipy.sparse

import fedjax_bandits as fb
from tests.algorithms.batch_parts import gossip_of


def steps_on(graph, agents, accuracy=0.01, **settings):
    return fb.DecBELUCB(graph, accuracy=accuracy, **settings).gossip_steps(agents)


@pytest.mark.parametrize(
    ("name", "eigenvalue", "steps", "scalars"),
    [
        ("chain", 0.991792, [65, 47, 6], 29640),
        ("ring", 0.967371, [33, 24, 3], 15840),
        ("star", 0.95, [26, 19, 3], 11856),
        ("complete", 0, [1, 1, 1], 4560),
    ],
)
def test_graphs_of_20_agents(name, eigenvalue, steps, scalars):
    _, found, messages = gossip_of(name, 20)
    paper = fb.DecBELUCB.paper(agents=20, dim=4, arms=20, rounds=100_000)
    assert found == pytest.approx(eigenvalue, abs=1e-6)
    assert [steps_on(name, 20, accuracy) for accuracy in (0.01, 0.1, paper.accuracy)] == steps
    assert messages * 4 * steps[0] * 3 == scalars


@pytest.mark.parametrize(
    ("name", "eigenvalue", "steps"),
    [("chain", 0.967371, 30), ("ring", 0.872678, 15), ("star", 0.9, 17)],
)
def test_graphs_of_10_agents(name, eigenvalue, steps):
    found = gossip_of(name, 10)[1]
    assert found == pytest.approx(eigenvalue, abs=1e-6)
    assert steps_on(name, 10) == steps


def test_random_graphs_have_the_papers_mean_eigenvalue():
    graphs = (nx.gnp_random_graph(20, 0.5, seed=seed) for seed in range(200))
    eigenvalues = [gossip_of(graph, 20)[1] for graph in graphs]
    assert np.mean(eigenvalues) == pytest.approx(0.680, abs=3 * 0.061 / math.sqrt(200))


@pytest.mark.parametrize("name", ["chain", "ring", "star", "complete"])
@pytest.mark.parametrize("weights", ["max_degree", "fastest"])
@pytest.mark.parametrize("agents", [1, 2])
def test_one_step_averages_one_or_two_agents(name, weights, agents):
    mixing, _, messages = gossip_of(name, agents, weights)
    np.testing.assert_allclose(mixing, 1 / agents)
    assert (messages, steps_on(name, agents, weights=weights)) == (2 * (agents - 1), 1)


@pytest.mark.parametrize("sparse", [scipy.sparse.coo_array, scipy.sparse.csr_matrix])
def test_a_sparse_matrix_is_a_graph(sparse):
    chain = sparse(([1, 1, 1, 1], ([0, 1, 1, 2], [1, 0, 2, 1])))
    assert fb.DecBELUCB(chain).graph == ((0, 1, 0), (1, 0, 1), (0, 1, 0))


def test_a_loose_accuracy_still_takes_one_step():
    assert steps_on("ring", 5, 1000) == 1


RING_GAP = 2 - 2 * math.cos(math.pi / 10)


@pytest.mark.parametrize(
    ("name", "best"),
    [
        ("chain", math.cos(math.pi / 20)),
        ("ring", (4 - RING_GAP) / (4 + RING_GAP)),
        ("star", 19 / 21),
        ("complete", 0),
    ],
)
def test_fastest_weights_reach_the_known_optimum(name, best):
    assert gossip_of(name, 20, "fastest")[1] == pytest.approx(best, abs=1e-6)


def test_fastest_weights_beat_any_equal_weights_on_an_uneven_graph():
    barbell = nx.barbell_graph(8, 4)
    found = []
    jax.make_jaxpr(lambda: found.append(gossip_of(barbell, 20, "fastest")))()
    mixing, eigenvalue, _ = found[0]
    spectrum = nx.laplacian_spectrum(barbell)
    assert 1 - eigenvalue > 2 * (2 * spectrum[1] / (spectrum[1] + spectrum[-1]))
    assert not mixing[nx.to_numpy_array(barbell) + np.eye(20) == 0].any()
    np.testing.assert_allclose(mixing, mixing.T)
    np.testing.assert_allclose(mixing.sum(axis=1), 1)


def test_every_form_of_a_graph_reads_alike():
    rows = ((0, 1, 0), (1, 0, 1), (0, 1, 0))
    forms = [
        [list(row) for row in rows],
        np.array(rows, bool),
        np.array(rows) + np.eye(3),
        nx.Graph([(1, 2, {"weight": 7}), (0, 1)]),
        nx.MultiGraph([(0, 1), (0, 1), (1, 2)]),
        nx.path_graph("cab"),
    ]
    for form in forms:
        assert dataclasses.replace(fb.DecBELUCB(form), beta=2).graph == rows


@pytest.mark.parametrize(
    ("graph", "reason"),
    [
        (nx.Graph([(0, 1), (2, 3)]), "connected.*agent 0 cannot reach agent 2"),
        (nx.path_graph(3, nx.DiGraph), "undirected"),
        (fb.graphs.Random(0.5), "must be fixed, but graphs.Random keeps changing"),
        ([[0, 0], [1, 0]], "undirected, but agent 1 links to agent 0"),
        ([[0, 1, 1], [1, 0, 1]], "square"),
        ([[0, 0.5], [0.5, 0]], "only 0 and 1"),
        ([[1], [0, 2], [1]], "graph must be an array"),
        (nx.Graph(), "at least one node"),
        (None, "graph must have shape"),
        ("rign", "did you mean 'ring'"),
    ],
)
def test_bad_graphs_are_refused(graph, reason):
    with pytest.raises(ValueError, match=reason):
        fb.DecBELUCB(graph)


def start(algorithm, agents, dim=2):
    fb.simulate(algorithm, fb.envs.Pool(dim, 3), fb.arrivals.Everyone(agents), rounds=200, seeds=1)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: start(fb.DecBELUCB(), 10**5), "100,000 agents.*at most 5,000.*a server"),
        (lambda: start(fb.DecBELUCB("complete"), 5001), "5,001 agents"),
        (lambda: start(fb.DecBELUCB(weights="fastest"), 1001), "1,001 agents.*or weights='max_"),
        (lambda: start(fb.DecBELUCB("chain"), 500, dim=1200), "500 agents at dim=1200"),
        (lambda: fb.DecBELUCB(nx.empty_graph(10**5)), "100,000 agents"),
        (lambda: fb.DecBELUCB(np.broadcast_to(True, (10**5, 10**5))), "100,000 agents"),
        (lambda: fb.DecBELUCB([[1] * 10**5] * 10**5), "100,000 agents"),
    ],
)
def test_too_large_a_graph_is_refused_before_it_is_built(build, reason):
    with pytest.raises(ValueError, match=reason):
        build()
