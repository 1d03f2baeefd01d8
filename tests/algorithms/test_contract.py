"""What every algorithm of the package must do. A new export joins this suite by itself."""

import functools
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec

import fedjax_bandits as fb
from fedjax_bandits._jax import random
from fedjax_bandits._jax.linalg import inner
from fedjax_bandits._jax.stacks import take
from fedjax_bandits.engine.segments import no_slots
from fedjax_bandits.engine.setting import check_setting
from fedjax_bandits.engine.step import health_of, step
from fedjax_bandits.engine.turns import first_state, prepared
from fedjax_bandits.engine.world import draw_seeded, make_world
from fedjax_bandits.envs.pool import PoolInstance
from tests._jax.forms import forms_for
from tests.built_in import NAMES, never_edited

REQUIRED = {
    "Fourier": {"algorithm": fb.FedLinUCB(), "features": 6},
    "AsyncLinUCBAM": {"shared_dim": 2},
}
ROUNDS, AGENTS = 200, 3

FIXED_SET = fb.envs.Pool(dim=8, arms=5, sets=1)
PER_ARM = fb.envs.Recorded(np.ones((600, 2, 4)), np.ones((600, 2)), per_arm=True)
FRESH_SETS, EVERYONE = fb.envs.UniformBox(4, 5), fb.arrivals.Everyone(AGENTS)
ONE_AGENT = (FIXED_SET, fb.arrivals.Uniform(AGENTS), "Everyone")
ONE_FIXED_SET = [(FRESH_SETS, EVERYONE, "fixed arm set"), (PER_ARM, EVERYONE, "one theta")]
ONE_MODEL = ("CLUB", "CWOFUL", "DLinUCB", "FedGLBUCB", "GLOC", "SWLinUCB", "UCBGLM")
# Any other algorithm runs on every environment and every arrival order.
REFUSED = {
    "AsyncLinUCBAM": [
        (PER_ARM, EVERYONE, "arm"),
        (fb.envs.UniformBox(2, 3), EVERYONE, "shared_dim"),
    ],
    "BatchLinUCBDG": [ONE_AGENT, (PER_ARM, EVERYONE, "arm")],
    "DecBELUCB": [ONE_AGENT, (FRESH_SETS, EVERYONE, "gram_samples")],
    "DELB": [ONE_AGENT, (FRESH_SETS, EVERYONE, "fixed")],
    "DisBELUCB": [ONE_AGENT, (FRESH_SETS, EVERYONE, "gram_samples")],
    "FedPE": [ONE_AGENT, (FRESH_SETS, EVERYONE, "fixed")],
    "MostPopular": [(FIXED_SET, EVERYONE, "popularity")],
    "PlannedLinUCB": [ONE_AGENT, (FRESH_SETS, EVERYONE, "gram_samples")],
    "LinGapE": ONE_FIXED_SET,
    "FALinPE": ONE_FIXED_SET,
    "MPUCB": [(FRESH_SETS, EVERYONE, "fixed arms")],
    "DDUCB": [(FRESH_SETS, EVERYONE, "fixed arms")],
    "HetoFedBandit": [ONE_AGENT, (PER_ARM, EVERYONE, "arm")],
} | {name: [(PER_ARM, EVERYONE, "arm")] for name in ONE_MODEL}


@never_edited
@fb.component
class RankedPool(fb.envs.Pool):
    def draw(self, instance, key, pull, agent):
        draw = super().draw(instance, key, pull, agent)
        return draw._replace(info=draw.info | {"popularity": draw.features[:, 0]})


@never_edited
@fb.component
class ExactPool(RankedPool):
    """Uniform draws are exact, but the last bit of a 32-bit normal one depends on the fusion."""

    def init(self, key, agents):
        arms = random.uniform(key, 0, (self.sets, self.arms, self.dim)).astype(float) - 0.5
        return PoolInstance(arms, inner(arms, arms[0, 0])[None])


POOL = RankedPool(dim=8, arms=5, sets=1)


def build(name):
    return getattr(fb, name)(**REQUIRED.get(name, {}))


def regrets(algorithm, keys):
    run = functools.partial(fb.rollout, algorithm, POOL, EVERYONE, rounds=ROUNDS, record=2)
    return jax.vmap(run)(keys).regret


@pytest.fixture
def keys():
    return jax.random.split(jax.random.key(0), 2)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_stable_types_masks_and_agreement_under_jit_and_vmap(name):
    # These two make the checker fit its problem to the algorithm.
    sized = REQUIRED | {"AsyncLinUCBAM": {"shared_dim": 5}, "DecBELUCB": {"graph": 1 - np.eye(5)}}
    assert fb.check_algorithm(getattr(fb, name)(**sized.get(name, {}))) is None


def one_turn(algorithm, key):
    (algorithm,) = check_setting({"": algorithm}, POOL, EVERYONE, ROUNDS)[0].values()
    algorithm = prepared(algorithm)
    world = make_world(POOL, EVERYONE, draw_seeded(POOL, EVERYONE, key), ROUNDS)
    # Nothing is run, so only the shapes count.
    slots = take(no_slots(1, AGENTS), 0 if algorithm.simultaneous else (0, 0))
    state, info = step(algorithm, world, first_state(algorithm, world), jnp.int32(1), slots)
    return state, info, health_of(algorithm, world.problem, state, info.exchanged.uncounted)


def assert_lowers_for_accelerators(function, *arguments):
    with forms_for("gpu"):
        export = jax.export.export(jax.jit(function), platforms=["cuda", "tpu"])
        program = export(*arguments).mlir_module()
    assert "callback" not in program
    assert "optimization_barrier" not in program  # only the CPU forms have one
    products = re.findall(r"stablehlo\.dot_general.*", program)
    assert products
    assert [product for product in products if "HIGHEST, HIGHEST" not in product] == []


def test_every_algorithm_lowers_for_accelerators_in_full_precision(keys):
    """They are one program, so that what they share is lowered once."""

    def turns(key):
        return jax.tree.leaves([one_turn(build(name), key) for name in NAMES])

    with jax.enable_x64():
        assert_lowers_for_accelerators(turns, keys[0])


@pytest.mark.parametrize("name", ["FedLinUCB", "DisLinUCB"], ids=["in turn", "at once"])
def test_so_does_a_map_of_rollout(name, keys):
    assert_lowers_for_accelerators(regrets, build(name), keys)


# The forms differ only in shared functions, and these algorithms call them all, in every kind of
# exchange. `test_stretches.py` compares the forms of the batched, phased and private ones.
@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "OFUL",
        "FedLinUCB",
        "AsyncLinUCB",
        "AsyncLinUCBAM",
        "DecBELUCB",
        "FedGLBUCB",
        "HetoFedBandit",
    ],
)
def test_accelerator_forms_agree_with_the_cpu_forms(name, keys):
    # Long rows and many draws, since short ones have a single form.
    env = ExactPool(dim=8, arms=5, sets=1) if name == "DecBELUCB" else fb.envs.UniformBox(8, 5)
    run = functools.partial(fb.rollout, build(name), env, EVERYONE, rounds=ROUNDS, record=ROUNDS)
    programs, runs = [], []
    for platform in ("cpu", "gpu"):
        with forms_for(platform), jax.enable_x64():
            program = jax.jit(jax.vmap(run)).lower(keys)
            programs.append(program.as_text())
            runs.append(program.compile()(keys))
    cpu, gpu = jax.device_get([run._replace(state=None) for run in runs])
    assert programs[0] != programs[1]
    assert not cpu.failed.any()
    np.testing.assert_array_equal(gpu.arms, cpu.arms)
    np.testing.assert_array_equal(gpu.scalars, cpu.scalars)
    np.testing.assert_allclose(gpu.regret, cpu.regret, rtol=1e-9, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_it_traces_once_for_any_numbers_and_under_a_callers_shard_map(name, keys):
    mesh, split = Mesh(jax.devices()[:1], ("runs",)), PartitionSpec("runs")
    sharded = jax.shard_map(regrets, mesh=mesh, in_specs=(PartitionSpec(), split), out_specs=split)
    chex.clear_trace_counter()
    program = jax.jit(chex.assert_max_traces(lambda *given: sharded(*given), n=1))
    for algorithm in (build(name), jax.tree.map(lambda leaf: leaf * 0.75, build(name))):
        assert program.lower(algorithm, keys).out_info.shape == (2, 2)


@pytest.mark.parametrize("name", NAMES)
def test_a_setting_is_refused_with_the_reason_or_else_accepted(name, keys, compiles):
    for env, arrivals, reason in REFUSED.get(name, []):
        with pytest.raises(ValueError, match=reason):
            fb.simulate(build(name), env, arrivals, rounds=ROUNDS)
    assert not compiles
    if name not in REFUSED:
        setting = (build(name), PER_ARM, fb.arrivals.Subset(AGENTS, size=2), keys[0])
        run = jax.eval_shape(functools.partial(fb.rollout, rounds=9), *setting)
        assert run.regret.shape == (9,)
