"""DisKernelUCB against its check values, plain NumPy, DisLinUCB, and a direct solve over links."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fedjax_bandits as fb
from benchmarks.baselines import plain_kernels as plain
from tests._jax.forms import forms_for
from tests.algorithms.curved import AGENTS, ROUNDS, SIX, curved, totals
from tests.network.plain_networks import Link

SETTINGS = {"length_scale": 0.6, "beta": 0.8, "ridge": 0.3}


def test_check_values():
    found = totals(curved(0).simulate(fb.DisKernelUCB(threshold=2)))
    assert found == [pytest.approx(13.509701, abs=1e-6), 84, 4896]


@pytest.mark.parametrize(("seed", "threshold"), [(1, 0), (2, 3), (3, 60), (4, np.inf)])
def test_every_round_is_as_in_numpy_with_masks_and_other_settings(seed, threshold):
    problem = curved(seed, masked=0.3)
    arms, *traffic = plain.diskernelucb(problem.features, problem.rewards, threshold, **SETTINGS)
    result = problem.simulate(fb.DisKernelUCB(threshold, **SETTINGS))
    np.testing.assert_allclose(result["regret"][0], problem.regret(arms), atol=1e-9)
    assert totals(result)[1:] == traffic


def over_links(problem, threshold, up, down, length_scale, beta, ridge):
    """Solve afresh for each pull. Return the arms, and the scalars sent up and down."""
    points, paid, listed, reported, scalars = [], [], [], [0] * AGENTS, [0, 0]
    known, unsent = [[] for _ in range(AGENTS)], [[] for _ in range(AGENTS)]
    heard, gains, synced, arms, uploads = [0] * AGENTS, np.zeros(AGENTS), 0, [], []
    up, down = Link(up), Link(down)
    up.receive = lambda *upload: uploads.append(upload)

    def kernel(left, right):
        return np.exp(-((left[:, None] - right) ** 2).sum(-1) / (2 * length_scale**2))

    def serve():
        for agent, (pulls, count) in uploads:
            listed.extend(pulls)
            reported[agent] = max(reported[agent], count)
        for agent in range(AGENTS if uploads else 0):
            news = [pull for pull in listed[reported[agent] :] if pull % AGENTS != agent]
            scalars[1] += 4 * len(news)
            down.send(agent, (news, len(listed)))
        uploads.clear()

    def receive(agent, download):
        known[agent] = sorted({*known[agent], *download[0]})
        heard[agent] = max(heard[agent], download[1])

    down.receive = receive
    for t in range(ROUNDS):
        up.round = down.round = t + 1
        down.deliver()
        up.deliver()
        serve()
        for agent, offered in enumerate(problem.features[t]):
            x, y = np.reshape(points, (-1, 3))[known[agent]], np.array(paid)[known[agent]]
            solved = np.linalg.solve(kernel(x, x) + ridge * np.eye(len(x)), kernel(x, offered))
            variances = (1 - np.sum(solved * kernel(x, offered), axis=0)) / ridge
            arms.append(arm := np.argmax(y @ solved + beta * np.sqrt(variances)))
            gains[agent] += np.log1p(variances[arm])
            known[agent].append(len(paid))
            unsent[agent].append(len(paid))
            points.append(offered[arm])
            paid.append(problem.rewards[t, agent, arm])
        if (t + 1 - synced) * gains.max() > threshold:
            for agent in range(AGENTS):
                scalars[0] += 4 * len(unsent[agent])
                up.send(agent, (unsent[agent], heard[agent]))
            unsent, gains[:], synced = [[] for _ in range(AGENTS)], 0, t + 1
            serve()
    return np.reshape(arms, (ROUNDS, AGENTS)), scalars


@pytest.mark.slow
def test_over_links_that_lose_and_reorder_each_agent_acts_on_what_it_has_heard():
    problem, delays = curved(1), np.random.default_rng(1).integers(-1, 5, (2, ROUNDS, AGENTS))
    arms, scalars = over_links(problem, 2, *delays, **SETTINGS)
    up, down = map(fb.links.Recorded, delays)
    result = problem.simulate(fb.Networked(fb.DisKernelUCB(2, **SETTINGS), up=up, down=down))
    np.testing.assert_allclose(result["regret"][0], problem.regret(arms), atol=1e-9)
    assert result["scalars"][0, -1, :2].values.tolist() == scalars
    assert result["lost"][0, -1, :2].all()


@pytest.mark.slow
@pytest.mark.parametrize("per_arm", [False, True])
def test_a_linear_kernel_gives_dislinucb(per_arm):
    settings = {"threshold": 1, "beta": 0.8, "ridge": 0.3}
    both = {
        "kernel": fb.DisKernelUCB(kernel="linear", **settings),
        "sums": fb.DisLinUCB(**settings),
    }
    result = curved(1, masked=0.3).simulate(both, per_arm=per_arm)
    np.testing.assert_allclose(*result["regret"], atol=1e-9)
    np.testing.assert_array_equal(*result["messages"])
    assert 4 * AGENTS < result["messages"][0, -1].sum() < 2 * AGENTS * ROUNDS


@pytest.mark.slow
def test_own_kernel_and_default_threshold_in_the_accelerators_form_under_jit_and_vmap():
    problem, scales = curved(1), np.array([0.5, 2])

    def run(length_scale):
        algorithm = fb.DisKernelUCB(
            None, length_scale, kernel=lambda a, b: jnp.exp(-(a - b) @ (a - b) / 2)
        )
        return fb.rollout(algorithm, problem.env(), SIX, jax.random.key(0), rounds=ROUNDS).regret

    with forms_for("gpu"), jax.enable_x64():
        found = np.asarray(jax.jit(jax.vmap(run))(scales))
    threshold = ROUNDS / (AGENTS * np.log(AGENTS * ROUNDS))
    for regret, scale in zip(found, scales, strict=True):
        arms = plain.diskernelucb(problem.features, problem.rewards, threshold, scale)[0]
        np.testing.assert_allclose(regret, problem.regret(arms), atol=1e-9)


def test_a_ridge_that_rounding_would_swamp_fails_the_run():
    with pytest.warns(RuntimeWarning, match="raise the ridge"):
        assert curved(0).simulate(fb.DisKernelUCB(2, ridge=1e-15))["failed"].all()


def test_a_job_that_could_not_fit_is_refused_before_compiling(compiles):
    setting = fb.envs.UniformBox(dim=2, arms=3), fb.arrivals.Everyone(100)
    lossy = fb.Networked(fb.DisKernelUCB(), up=fb.links.Lossy(0.1))
    for call in (fb.simulate, functools.partial(fb.rollout, key=np.zeros(2, np.uint32))):
        for algorithm, rounds in ((fb.DisKernelUCB(), 100_000), (lossy, 1000)):
            with pytest.raises(
                ValueError, match=rf"GB of memory .* {100 * rounds:,} pulls.*Fourier"
            ):
                call(algorithm, *setting, rounds=rounds)
    assert not [name for name in compiles if "run" in name or "rollout" in name]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"threshold": -1}, "threshold must be"),
        ({"length_scale": 0}, "length_scale must be"),
        ({"kernel": "gauss"}, "did you mean 'gaussian'"),
        ({"kernel": jnp.multiply}, r"one number .* shape \(3,\)"),
        ({"beta": fb.SelfNormalized(0.1)}, "cannot take beta=SelfNormalized"),
    ],
)
def test_bad_settings_are_named(settings, reason):
    with pytest.raises(ValueError, match=reason):
        curved(0).simulate(fb.DisKernelUCB(**settings))
