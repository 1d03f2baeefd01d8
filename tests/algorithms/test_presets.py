"""Presets follow the problem or refuse other sizes, and take NumPy integers of any width."""

import dataclasses
import inspect
import math
import pickle
import re

import jax
import numpy as np
import pytest

import fedjax_bandits as fb
from fedjax_bandits.engine.setting import check_setting
from fedjax_bandits.interfaces.presets import env_for_run, for_any_size
from fedjax_bandits.storage.descriptions import describe

PARTS = [getattr(module, name) for module in (fb, fb.envs) for name in module.__all__]
SIZES = {"agents": 120, "dim": 4, "arms": 50, "rounds": 127}
KINDS = [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64]


def settings(part):
    # A NumPy integer equals its `int`, but prints differently.
    return repr(jax.tree.flatten(part))


@pytest.mark.parametrize("part", [part for part in PARTS if hasattr(part, "paper")])
def test_every_preset(part):
    sizes = {name: SIZES[name] for name in inspect.signature(part.paper).parameters & SIZES.keys()}
    for kind in KINDS:
        narrow = {name: kind(size) for name, size in sizes.items()}
        assert settings(part.paper(**narrow)) == settings(part.paper(**sizes))


def test_a_product_of_sizes_past_32_bits():
    sizes = {"agents": 1000, "dim": 4, "arms": 50, "rounds": 100_000}
    preset = fb.DisBELUCB.paper(**{name: np.int32(size) for name, size in sizes.items()})
    assert preset.beta == pytest.approx(41.26, abs=0.005)


@pytest.mark.parametrize("kind", KINDS)
def test_static_sizes_are_ints_from_the_start(kind):
    @fb.component
    class Grid:
        shape: tuple[int, int] = fb.static()
        depth: int = fb.static(kind(100))

        def __post_init__(self):
            assert self.shape[0] * self.shape[1] * self.depth == 10**6

    assert settings(Grid((kind(100), kind(100)))) == settings(Grid((100, 100), 100))
    assert settings(fb.envs.Pool(kind(4), arms=kind(100))) == settings(fb.envs.Pool(4, 100))
    assert fb.arrivals.Everyone(kind(100)).most_pulls(2**30) == 100 * 2**30


POOL, THREE = fb.envs.Pool(dim=2, arms=4, sets=3), fb.arrivals.Everyone(3)
FITTING = {
    fb.FedLinUCB: {"agents": 3, "dim": 2, "rounds": 3 * 500},
    fb.DisLinUCB: {"agents": 3, "rounds": 500},
    fb.DisBELUCB: {"agents": 3, "dim": 2, "arms": 4, "rounds": 500},
    fb.DecBELUCB: {"agents": 3, "dim": 2, "arms": 4, "rounds": 500},
}


def played(algorithm, env=POOL, rounds=500):
    return check_setting({"it": algorithm}, env, THREE, rounds)[0]["it"]


@pytest.mark.parametrize("kind", FITTING)
def test_a_preset_refuses_each_size_that_is_not_the_problems(kind):
    sizes = FITTING[kind]
    played(kind.paper(**sizes))
    for name, size in sizes.items():
        for wrong in (size - 1, size + 1):
            preset = kind.paper(**sizes | {name: wrong})
            (swept,) = fb.sweep(preset, ridge=[2]).values()
            for algorithm in (preset, fb.Networked(preset), swept):
                with pytest.raises(ValueError, match=f"given {name}={wrong}, but .* has {size} "):
                    played(algorithm)
            played(for_any_size(preset))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in FITTING),
        (fb.FedLinUCB, {"alpha": 0.5, "noise_std": 2, "agents": 3}),
        (fb.DisLinUCB, {"delta": 0.5}),
        (fb.DisBELUCB, {"quantized": True, "gram_samples": 10**6}),
        (fb.DecBELUCB, {"graph": np.ones((3, 3)) - np.eye(3), "exploration": "g_optimal"}),
    ],
)
def test_a_preset_without_sizes_equals_one_that_is_given_the_problems(kind, options):
    def same(change):
        left_out, given = kind.paper(**options), kind.paper(**FITTING[kind] | options)
        return settings(played(change(left_out), env)) == settings(played(change(given), env))

    def swept(**values):
        return lambda preset: next(iter(fb.sweep(preset, **values).values()))

    env = fb.envs.Pool(dim=2, arms=4, sets=3, noise_std=0.3)
    assert same(lambda preset: preset)
    assert same(lambda preset: pickle.loads(pickle.dumps(fb.Networked(preset))))
    assert same(swept(ridge=[2]))
    assert same(swept(beta=[0.5]))
    assert kind is not fb.DisLinUCB or same(swept(noise_std=[2]))


def test_a_preset_without_sizes_checks_the_rest_at_once_and_hides_no_constant():
    with pytest.raises(ValueError, match="delta must be"):
        fb.DisBELUCB.paper(delta=2)
    with pytest.raises(ValueError, match="exploration must be"):
        fb.DisBELUCB.paper(exploration="none")
    with pytest.raises(ValueError, match="given agents=4, but the problem has 3"):
        played(fb.FedLinUCB.paper(agents=4))
    with pytest.raises(ValueError, match="gram_samples=5 is too few"):
        played(fb.DisBELUCB.paper(gram_samples=5))
    with pytest.raises(ValueError, match="got nan"):
        dataclasses.replace(fb.FedLinUCB.paper(), ridge=2)


def test_a_preset_without_sizes_crosses_jit():
    beta = jax.jit(lambda preset: played(preset).beta)(fb.FedLinUCB.paper())
    assert beta == pytest.approx(played(fb.FedLinUCB.paper(**FITTING[fb.FedLinUCB])).beta)


def test_an_environments_preset_follows_the_run_and_a_swept_dimension():
    for dim, env in zip(
        (2, 8), fb.sweep(fb.envs.LowerBound.paper(dim=2), dim=[2, 8]).values(), strict=True
    ):
        assert env_for_run(env, THREE, 500).gap == 0.0695 * math.sqrt(dim / 500)


def test_an_environments_preset_may_count_the_pulls_of_all_agents():
    assert env_for_run(fb.envs.Hypercube.paper(dim=2), THREE, 100).magnitude == math.sqrt(3 / 300)


@pytest.mark.slow
def test_presets_follow_a_swept_problem():
    entries = {"paper": fb.FedLinUCB.paper(), "tuned": fb.FedLinUCB(0.25, beta=1)}
    crowds, sizes = fb.sweep(fb.arrivals.Uniform(2), agents=[2, 3]), {"rounds": 300, "seeds": 2}
    result = fb.simulate(entries, fb.envs.LowerBound.paper(dim=2), crowds, **sizes)
    preset = fb.FedLinUCB.paper(agents=3, dim=2, rounds=300)
    env = fb.envs.LowerBound.paper(dim=2, rounds=100)
    alone = fb.simulate(preset, env, fb.arrivals.Uniform(3), **sizes)
    for name in ("regret", "messages"):
        np.testing.assert_array_equal(result[name][1, 0], alone[name][0])
    np.testing.assert_array_equal(result["beta"], [np.nan, 1])  # the preset has no one value


def test_a_preset_is_recorded_and_compiled_as_its_constants_are():
    preset = played(fb.FedLinUCB.paper(**FITTING[fb.FedLinUCB]))
    plain = fb.FedLinUCB(preset.alpha, beta=preset.beta)
    assert describe(preset, 500) == describe(plain, 500)
    assert jax.tree.structure(preset) == jax.tree.structure(plain)


def test_a_preset_may_count_the_pulls_or_the_slots_of_recorded_arrivals():
    def check(ids, rounds):
        preset = fb.FedLinUCB.paper(agents=3, dim=2, rounds=rounds)
        check_setting({"it": preset}, POOL, fb.arrivals.Recorded(ids, 3), 4)

    ids = np.array([0, -1, 2, 1])
    check(ids, 3)
    check(ids, 4)
    jax.eval_shape(lambda ids: check(ids, 4), ids)
    with pytest.raises(ValueError, match="given rounds=5, but the problem has 3 for its pulls"):
        check(ids, 5)


@pytest.mark.slow
def test_the_checker_takes_a_preset_of_any_size():
    assert fb.check_algorithm(fb.DisLinUCB.paper(agents=70, rounds=9000)) is None


def test_a_swept_radius_replaces_that_of_the_preset():
    (swept,) = fb.sweep(fb.FedLinUCB.paper(**FITTING[fb.FedLinUCB]), beta=[3]).values()
    assert played(swept).beta == 3


def test_the_lower_bounds_gap_is_for_one_horizon():
    env = fb.envs.LowerBound.paper(dim=2, rounds=500)
    played(fb.OFUL(), env)
    with pytest.raises(ValueError, match="given rounds=500, but the problem has 499"):
        played(fb.OFUL(), env, rounds=499)


def test_the_sample_that_lemma_b3_asks_for_keeps_within_its_error():
    sizes = {"agents": 10, "dim": 4, "arms": 10, "rounds": 4000}
    with pytest.raises(ValueError, match=r"gram_samples=5000 is too few for Lemma B\.3") as refusal:
        fb.DisBELUCB.paper(**sizes, gram_samples=5000)
    needed = int(re.search(r"give (\d+) or more", str(refusal.value))[1])
    ridge, pulls = fb.DisBELUCB.paper(**sizes, gram_samples=needed).ridge, 10 * 1071  # N T_3

    def share_outside(samples):
        """A rare set has a direction to itself, in which it weighs as much as the ridge."""
        chance = 2 * ridge / pulls
        seen = np.random.default_rng(0).binomial(samples, chance, 2000) / samples
        errors = np.abs(seen - chance) * pulls / 2 / (2 * ridge)
        return np.mean(errors > np.sqrt(ridge / pulls))

    assert share_outside(needed) < 0.01 < share_outside(5000)
