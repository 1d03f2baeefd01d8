"""`fb.bounds` against hand values and plain sums. The tests of the papers hold runs to it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

import fedjax_bandits as fb
from fedjax_bandits import bounds
from tests.algorithms.batch_parts import batch_grid

examples = settings(deadline=None, derandomize=True, database=None)


def test_fedlinucbs_messages():
    # 1 + T L^2 / (ridge d) is 8, so the determinant doubles at most 2 * 3 times.
    sizes = {"agents": 5, "dim": 2, "ridge": 2, "feature_norm": 2}
    most = bounds.fedlinucb_messages(7, alpha=[0, 0.5, np.inf], **sizes)
    assert most.tolist() == [np.inf, 2 * 7 * 7, 2 * 5 * 7]


def test_arrays_broadcast_and_narrow_integers_do_not_overflow():
    scalars = bounds.disbe_lucb_scalars(1e5, agents=np.int8([2, 10]), dim=np.int8([[4], [20]]))
    assert scalars.tolist() == [[48, 240], [240, 1200]]
    assert type(bounds.disbe_lucb_scalars(100_000, agents=np.int8(20), dim=20)) is float


@examples
@given(agents=st.integers(3, 60), dim=st.integers(1, 50), rounds=st.integers(1, 10**7))
def test_the_scalars_follow_the_algorithms_own_batches(agents, dim, rounds):
    sizes, ring = {"agents": agents, "dim": dim, "rounds": rounds}, fb.DecBELUCB("ring")
    vectors = 2 * agents * len(batch_grid(**sizes))
    assert bounds.disbe_lucb_scalars(**sizes) == vectors * dim
    steps, vectors = ring.gossip_steps(agents), 2 * agents * len(batch_grid(ring, **sizes))
    found = bounds.decbe_lucb_scalars(**sizes, edges=agents, gossip_steps=steps)
    assert found == vectors * dim * steps


def test_planned_linucb_sends_nothing_in_the_last_round():
    # With 3 agents and d = 4 its batches end at 2, 8 and 32, or with growth 1.1 at 2, 3, 4, ...
    scalars = bounds.planned_linucb_scalars([2, 3, 32, 33], agents=3, dim=4)
    assert (scalars / 24).tolist() == [0, 1, 2, 3]
    scalars = bounds.planned_linucb_scalars(6, agents=3, dim=4, growth=[1, 1.1, np.inf])
    assert (scalars / 24).tolist() == [4, 4, 1]


@pytest.mark.slow
def test_batch_linucb_dg_sends_its_scalars():
    env, arrivals = fb.envs.Pool(dim=3, arms=2, sets=2), fb.arrivals.Everyone(4)
    algorithm = fb.BatchLinUCBDG(batches=3, exploration="g_optimal")
    for triangular in (False, True):
        sizes = {"rounds": 200, "triangular": triangular}
        sent = fb.summary(fb.simulate(algorithm, env, arrivals, seeds=1, **sizes))["scalars"]
        assert sent.item() == bounds.batch_linucb_dg_scalars(agents=4, dim=3, batches=3, **sizes)


def test_the_constant_of_theorem_3_1_is_what_its_proof_gives():
    agents, dim, rounds = 640, 6, 1000
    gap, visits = fb.envs.LowerBound.paper(dim=dim, rounds=rounds).gap, rounds / dim
    chance = 1 / 4 - np.sqrt((1 / 16 + 4 * visits * gap**2) / 2)
    proven = dim * agents * visits * gap / 4 * chance
    within, past = bounds.regret_with_few_bits([59.9, 60], agents=agents, dim=dim, rounds=rounds)
    assert 0.95 * proven < within <= proven
    assert past == 0


@examples
@given(
    messages=st.floats(0, 12) | st.just(np.inf),
    each=st.integers(1, 500),
    magnitude=st.floats(1e-3, 3),
    noise_std=st.floats(0.1, 3),
)
def test_the_bound_on_the_hypercube_is_its_sum_to_within_one_pull(
    messages, each, magnitude, noise_std
):
    agents, dim = 20, 3
    wrong = norm.sf(magnitude / noise_std * np.sqrt(np.arange(agents * each)))
    alone = np.maximum(wrong[:each] - messages / agents, 0).sum()
    found = bounds.regret_with_few_messages(
        messages,
        agents=agents,
        dim=dim,
        pulls=agents * each,
        magnitude=magnitude,
        noise_std=noise_std,
    )
    least, most = (max(agents * (alone - gap), wrong.sum() - gap) for gap in (0.5, 0))
    assert least <= found / (2 * magnitude * dim) <= most


def test_without_messages_the_bound_has_the_order_of_theorem_5_3():
    agents, pulls = np.array([4, 100, 10**4]), np.array([[10**4], [10**12]])
    found = bounds.regret_with_few_messages(0, agents=agents, dim=5, pulls=pulls)
    # Twice the integral of Phi(-sqrt(s)) from 0 to 1, by parts.
    np.testing.assert_allclose(found / (5 * np.sqrt(agents * pulls)), 1 - 2 * norm.pdf(1))


@pytest.mark.parametrize(
    ("bound", "x", "others", "reason"),
    [
        (bounds.fedlinucb_messages, [1, -1], {}, "pulls must be .*, got -1"),
        (bounds.fedlinucb_messages, "many", {}, "pulls must be"),
        (bounds.fedlinucb_messages, 9, {"alpha": np.nan}, "alpha"),
        (bounds.fedlinucb_messages, 9, {"agents": 2.5}, "agents must be a whole number"),
        (bounds.disbe_lucb_scalars, 0, {}, "rounds"),
        (bounds.disbe_lucb_scalars, 600, {"batches": 9}, "batches=9 cannot be played"),
        (bounds.disbe_lucb_scalars, 600, {"batches": 10**9}, "batches must be .* 2 to 32"),
        (bounds.batch_linucb_dg_scalars, 600, {"triangular": "yes"}, "triangular"),
        (bounds.decbe_lucb_scalars, 600, {"edges": 3, "gossip_steps": 0}, "gossip_steps"),
        (bounds.planned_linucb_scalars, 600, {"growth": 0.5}, "growth"),
        (bounds.regret_with_few_bits, 0, {"rounds": 33}, "rounds must be .* 34 or more"),
        (bounds.regret_with_few_bits, 0, {"rounds": 99, "dim": 3}, "dim must be even"),
        (bounds.regret_with_few_messages, -1, {"pulls": 99}, "messages"),
        (bounds.regret_with_few_messages, 0, {"pulls": 99, "noise_std": 0}, "noise_std"),
    ],
)
def test_bad_arguments_are_refused(bound, x, others, reason):
    with pytest.raises(ValueError, match=reason):
        bound(x, **{"agents": 3, "dim": 4} | others)
