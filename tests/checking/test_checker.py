import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fedjax_bandits as fb
from fedjax_bandits.checking.checker import check_algorithm


class Tally(NamedTuple):
    counts: jax.Array
    totals: jax.Array


@fb.component
class Greedy(fb.Algorithm):
    """A sound algorithm, in which each test plants one fault."""

    bonus: float = 1.0

    def init(self, problem, key):
        return Tally(jnp.zeros(problem.arms, jnp.int32), jnp.zeros(problem.arms))

    def choose(self, problem, state, offer):
        scores = (state.totals + self.bonus) / (1 + state.counts)
        return fb.kernels.best_arm(scores, offer.available, offer.bits)

    def observe(self, problem, state, pull):
        counts = state.counts.at[pull.arm].add(pull.active.astype(jnp.int32))
        return Tally(counts, state.totals.at[pull.arm].add(pull.reward)), pull.round % 7 == 0

    def communicate(self, problem, state, pull):
        return state, fb.Traffic.of(up=(1, problem.arms))


def planted(**members):
    return fb.component(type("Planted", (Greedy,), members))()


def after_observe(change):
    return {"observe": lambda *args: change(*Greedy.observe(*args))}


def branch_on_reward(self, problem, state, pull):
    if pull.reward > 0:
        return state, True
    return state, False


def refuse_everything(self, problem, arrivals):
    raise ValueError("needs a quantum link")


def on_the_host(self, problem, state, offer):
    result = jax.ShapeDtypeStruct((), jnp.int32)
    return jax.pure_callback(lambda mask: np.int32(np.argmax(mask)), result, offer.available)


@pytest.mark.slow
def test_a_sound_algorithm_passes():
    assert check_algorithm(Greedy()) is None


FAULTS = {
    "if on a traced value": (
        {"observe": branch_on_reward},
        r"observe uses Python control flow .* \(test_checker.py, line \d+: `if pull.reward > 0:`\)",
    ),
    "numpy": (
        {"choose": lambda s, p, state, o: np.linalg.norm(state.totals)},
        "choose passes a traced value to NumPy",
    ),
    "a typo": (
        {"choose": lambda s, p, state, o: o.feature},
        "choose raises AttributeError: .*feature",
    ),
    "a growing leaf": (
        after_observe(lambda s, due: (s._replace(totals=jnp.append(s.totals, 0)), due)),
        r"observe changes the shape of state.totals from float64 of shape \(7,\) to .*\(8,\)",
    ),
    "a promoted leaf": (
        after_observe(lambda s, due: (s._replace(counts=s.counts * 0.5), due)),
        "observe changes the dtype of state.counts from int32",
    ),
    "a leaf that is stable only in float32": (
        {"communicate": lambda s, p, x, pull: (Tally(x[0], jnp.float32(x[1])), fb.Traffic.of())},
        "communicate changes the dtype of state.totals from float64 .* to float32",
    ),
    "another structure": (
        after_observe(lambda s, due: (s._asdict(), due)),
        "observe changes the structure of the state",
    ),
    "text in the state": (
        {"init": lambda s, p, k: {"mode": "explore"}},
        r"init returns a str as state\['mode'\]",
    ),
    "scores for an arm": (
        {"choose": lambda s, p, state, o: state.counts},
        r"choose must return one arm, as an integer, but returns int32 of shape \(7,\)",
    ),
    "a float for an arm": ({"choose": lambda *_: 1.0}, "choose must return one arm, as an integer"),
    "one arm for a round": (
        {"simultaneous": True, "choose": lambda *_: 1},
        r"choose must return an arm for each slot, of shape \(2,\)",
    ),
    "no due": (
        after_observe(lambda s, due: s),
        r"observe must return \(state, due\), but returns a Tally",
    ),
    "a due for each arm": (
        after_observe(lambda s, due: (s, s.counts > 3)),
        "observe must return one boolean",
    ),
    "a count for traffic": (
        {"communicate": lambda s, p, state, pull: (state, 2)},
        "communicate must report traffic as Traffic.of",
    ),
    "pairwise without rows": ({"pairwise": True}, "named tuple with a field `agents`"),
    "shared models only": (
        {"init": lambda s, p, k: Tally(Greedy.init(s, p, k)[0], jnp.zeros(p.arms * p.models))},
        "with a model for each arm .* choose raises",
    ),
    "no problem suits": ({"check": refuse_everything}, r"none .* \(needs a quantum link\). Pass"),
    "a masked arm": (
        {"choose": lambda s, p, x, o: jnp.argmax((x.totals + 1) / (1 + x.counts))},
        r"choose returns arm \d in round \d+, which is masked",
    ),
    "past the last arm": (
        {"choose": lambda s, p, x, o: jnp.where(o.round == 30, p.arms, Greedy.choose(s, p, x, o))},
        "choose returns arm 7 in round 30, out of the range 0 to 6$",
    ),
    "0 / 0": (
        after_observe(lambda s, due: (s._replace(totals=s.totals / s.counts), due)),
        r"arm -1 .* not finite\); at the end, state.totals holds NaN",
    ),
    "an empty slot counted": (
        after_observe(lambda s, due: (s._replace(counts=s.counts + 1), due)),
        "observe changes state.counts on an inactive pull",
    ),
    "a host callback": ({"choose": on_the_host}, "runs alone, but is not vmappable: .*vmap_method"),
}


COMPILED = {"an empty slot counted", "past the last arm", "0 / 0", "a host callback"}


@pytest.mark.parametrize(
    "fault", [pytest.param(f, marks=[pytest.mark.slow] * (f in COMPILED)) for f in FAULTS]
)
def test_a_planted_fault_is_named(fault):
    members, message = FAULTS[fault]
    with pytest.raises(ValueError, match=f"^Planted: .*{message}"):
        check_algorithm(planted(**members))


def test_a_class_without_the_decorator_is_named():
    class Bare(Greedy):
        pass

    with pytest.raises(ValueError, match=r"Bare: its class needs the decorator @fb\.component"):
        check_algorithm(Bare())
    with pytest.raises(ValueError, match="with its brackets"):
        check_algorithm(Greedy)


def test_a_number_used_as_a_shape_is_named_among_the_others():
    @fb.component
    class Windowed(Greedy):
        window: int = 8

        def init(self, problem, key):
            return Tally(jnp.zeros(problem.arms, jnp.int32), jnp.ones((self.window, 7)).sum(0))

    with pytest.raises(ValueError, match=r"setting window is used as a shape.*fb\.static"):
        check_algorithm(Windowed())


@pytest.mark.slow
def test_state_kept_in_python_makes_results_differ_under_vmap():
    calls = itertools.count()
    algorithm = planted(traffic_per_pull=lambda s, p: fb.Traffic.of(up=(next(calls), 0)))
    with pytest.raises(ValueError, match="results differ under vmap, in messages"):
        check_algorithm(algorithm)


@pytest.mark.slow
def test_the_users_own_short_problem_is_used():
    available = np.ones((5, 2), bool)
    available[3, 1] = False
    env = fb.envs.Recorded(np.ones((5, 2, 1)), np.ones((5, 2)), available=available)
    with pytest.raises(ValueError, match="arm 1 in round 4, which is masked"):
        check_algorithm(planted(choose=lambda *_: 1), env, fb.arrivals.Uniform(2))
    with pytest.raises(ValueError, match=r"^MostPopular: MostPopular needs an environment"):
        check_algorithm(fb.MostPopular(), env, fb.arrivals.Uniform(2))
