"""Runs that stop, against curves worked out by hand from the arrivals."""

import concurrent.futures
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import fedjax_bandits as fb
from fedjax_bandits.engine.setting import check_setting
from fedjax_bandits.engine.stopping import judged
from fedjax_bandits.engine.world import draw_seeded, make_world
from tests._jax.forms import forms_for

pytestmark = pytest.mark.usefixtures("no_edits")

MEANS = np.array([0.25, 1.0, 0.875])
ENV = fb.envs.Pool.from_arrays(np.eye(3)[None], MEANS)
IDS = np.array([[0, 1], [-1, 2], [-1, -1], [2, 0], [1, -1]])  # six pulls in five rounds
ARRIVALS = fb.arrivals.Cycle(IDS, agents=3)
NEVER = 2e9
OUTCOME = ["stopped", "stopping_pulls", "answer", "correct"]


class Count(NamedTuple):
    pulls: jax.Array
    round: jax.Array  # of the latest slot, even an empty one


@fb.component
class Deadline(fb.Algorithm):
    """Plays the arms in turn, sends a message every fourth pull, and stops after `limit` pulls."""

    limit: float
    arm: float = 1
    slack: float = 0

    def init(self, problem, key):
        return Count(jnp.int32(0), jnp.int32(0))

    def choose(self, problem, state, offer):
        return state.pulls % 3

    def observe(self, problem, state, pull):
        state = Count(state.pulls + pull.active, pull.round)
        return state, state.pulls % 4 == 0

    def communicate(self, problem, state, pull):
        return state, fb.Traffic.of(up=(1, 2))

    def traffic_per_pull(self, problem):
        return fb.Traffic.of(down=(1, 1))

    def final_answer(self, problem, state):
        return jnp.where(state.pulls >= self.limit, jnp.int32(self.arm), -1)

    def answer_tolerance(self, problem):
        return self.slack


@fb.component
class Progressed(fb.Metric):
    def of_state(self, now):
        return now.pulls + 0.5


def by_hand(limit, rounds):
    """Return the pulls, regret and messages by these rounds."""
    cycles, rest = np.divmod(rounds, 5)
    pulls = np.minimum(6 * cycles + np.array([0, 2, 3, 3, 5])[rest], limit).astype(int)
    regret = pulls // 3 * 0.875 + (pulls % 3 > 0) * 0.75
    return pulls, regret, np.stack([pulls // 4, pulls, 0 * pulls], axis=-1)


def assert_as_by_hand(limit, rounds, run):
    pulls, regret, messages = by_hand(limit, np.asarray(rounds))
    np.testing.assert_array_equal(run.pulls, pulls)
    np.testing.assert_array_equal(run.regret, regret)
    np.testing.assert_array_equal(run.messages, messages)
    np.testing.assert_equal(float(run.stopping_pulls), limit if pulls[-1] == limit else np.nan)
    assert run.stopped == (pulls[-1] == limit)


def simulate(algorithms, **options):
    options = {"seeds": 1, "track": ["arms", "agent_pulls", Progressed()]} | options
    return fb.simulate(algorithms, options.pop("env", ENV), ARRIVALS, **options)


def deadlines(*limits):
    return {f"{limit:g}": Deadline(limit) for limit in limits}


def test_a_stopped_run_is_frozen_and_its_rounds_cost_nothing():
    limits, record = (0, 1, 4, 5, 39_321, 50_000), [1, 2, 3, 4, 5, 32_768, 40_000, 50_000, 10**9]
    result = simulate(deadlines(*limits), rounds=10**9, record=record).isel(seed=0)
    for index, limit in enumerate(limits):
        run = result.isel(algorithm=index)
        assert_as_by_hand(limit, record, run)
        np.testing.assert_array_equal(run["agent_pulls"].sum("agent"), run["pulls"])
        np.testing.assert_array_equal(run["progressed"], run["pulls"] + 0.5)
        assert run["reward"][-1] == run["reward"][-2]
    four = result.sel(algorithm="4")
    assert four["arms"].values.tolist() == [[0, 1], [-1, 2], [-1, -1], [0, -1], *[[-1, -1]] * 5]


def test_an_answer_is_judged_within_its_tolerance():
    entries = {"best": (1,), "near": (2,), "allowed": (2, 0.125), "far": (0, 0.125), "none": (3,)}
    algorithms = {label: Deadline(5, *own) for label, own in entries.items()}
    with pytest.warns(RuntimeWarning, match="none failed on seed 0, by round 4"):
        result = simulate(algorithms | {"late": Deadline(NEVER)}, rounds=20).isel(seed=0)
    assert result["answer"].values.tolist() == [1, 2, 2, 0, -1, -1]
    assert result["correct"].values.tolist() == [True, False, True, False, False, False]
    assert result["stopped"].values.tolist() == [True] * 4 + [False] * 2
    np.testing.assert_array_equal(result["stopping_pulls"], [5] * 4 + [np.nan] * 2)


def test_means_that_differ_by_agent_are_averaged():
    thetas = np.array([[1.0, 0.75, 0], [0, 0.75, 1], [1, 0.75, 0]])
    env = fb.envs.Pool.from_arrays(np.eye(3)[None], thetas, theta_per="agent")

    def is_correct(answer):
        world = make_world(env, ARRIVALS, draw_seeded(env, ARRIVALS, jax.random.key(0)), 9)
        return judged(Deadline(0), world, answer, jnp.int32(1))[1]

    assert jax.jit(jax.vmap(is_correct))(np.arange(3)).tolist() == [False, True, False]


def test_stops_survive_checkpoints_of_any_size_and_files(tmp_path):
    algorithms, path = deadlines(5, 24, 30, NEVER), tmp_path / "job.npz"  # 24 ends round 20

    def assert_as_fresh(rounds, seeds):
        sizes = {"rounds": rounds, "seeds": seeds, "record": range(1, rounds + 1)}
        resumed = simulate(algorithms, **sizes, checkpoint=path)
        xr.testing.assert_equal(resumed, simulate(algorithms, **sizes))
        return resumed["stopped"].sum("algorithm").values.tolist(), resumed

    assert assert_as_fresh(20, 1)[0] == [2]
    assert assert_as_fresh(40, 2)[0] == [3, 3]
    stopped, result = assert_as_fresh(19, 2)
    assert stopped == [1, 1]
    fb.save(result, tmp_path / "result.nc")
    xr.testing.assert_identical(fb.load(tmp_path / "result.nc")[OUTCOME], result[OUTCOME])


def test_stops_survive_executors_and_sweeps_of_problems():
    other = fb.envs.Pool.from_arrays(np.eye(3)[None], MEANS[::-1] * [2, 1, 1])
    with concurrent.futures.ThreadPoolExecutor(1) as executor:
        options = {"env": {"one": ENV, "other": other}, "executor": executor}
        result = simulate(deadlines(5, NEVER), rounds=20, **options).isel(seed=0)
    assert result["answer"].values.tolist() == [[1, -1], [1, -1]]
    assert result["correct"].values.tolist() == [[True, False], [False, False]]


@pytest.mark.parametrize("platform", ["cpu", pytest.param("gpu", marks=pytest.mark.slow)])
def test_each_run_of_a_batch_stops_in_its_own_turn(platform):
    record = [1, 2, 4, 5, 8_192, 8_193, 9_000, 20_000, 10**9]

    def run(limit):
        return fb.rollout(Deadline(limit), ENV, ARRIVALS, 0, rounds=10**9, record=record)

    limits = np.array([0.0, 1, 4, 5, 9_831, 10_001])
    with forms_for(platform):
        runs = jax.device_get(jax.jit(jax.vmap(run))(limits))
    for index, limit in enumerate(limits):
        assert_as_by_hand(limit, record, jax.tree.map(lambda rows: rows[index], runs))  # noqa: B023
    assert runs.state.pulls.tolist() == limits.tolist()
    assert runs.state.round.tolist() == [0, 1, 4, 4, 8_192, 8_334]
    assert runs.correct.all()
    assert (runs.arms[:, -2:] == -1).all()


@pytest.mark.slow
def test_a_batch_of_simulate_holds_runs_that_stop_and_runs_that_do_not():
    limits = (3, 200, NEVER)
    result = simulate(deadlines(*limits), rounds=400, seeds=171, record=8).isel(seed=-1)
    for index, limit in enumerate(limits):
        run = result.isel(algorithm=index)
        assert_as_by_hand(limit, result["round"], run)
        np.testing.assert_array_equal(run["progressed"], run["pulls"] + 0.5)


@fb.component
class Heard(fb.Federated):
    """Agents report every pull. The server answers each, and stops at its fifth report."""

    def start(self, problem, key):
        return (), jnp.int32(0)

    def choose(self, problem, agent, offer):
        return 0

    def observe(self, problem, agent, pull):
        return agent, True

    def send(self, problem, agent, now):
        return agent, jnp.ones(())

    def serve(self, problem, server, message, now):
        return server + 1, message, now.agent

    def receive(self, problem, agent, answer, now):
        return agent

    def final_answer(self, problem, state):
        return jnp.where(state.server >= 5, 1, -1)


@fb.component
class Rumour(fb.Peer):
    """Agents count their neighbours' messages, and the run stops once all have had six."""

    def start(self, problem, key):
        return jnp.int32(0)

    def choose(self, problem, agent, offer):
        return 0

    def observe(self, problem, agent, pull):
        return agent, True

    def send(self, problem, agent, now):
        return agent, jnp.ones(())

    def receive(self, problem, agent, inbox, now):
        return agent + jnp.int32(inbox.count)

    def final_answer(self, problem, state):
        return jnp.where(state.agents.min() >= 6, 2, -1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "arrivals", "expected"),
    [
        # The fifth report is sent in round 4, and arrives as round 7 opens, after eight pulls.
        (fb.Networked(Heard(), up=fb.links.Delayed(3)), ARRIVALS, (8, 8 + 5, 1)),
        # On a ring of three, each hears two messages a round.
        (Rumour(), fb.arrivals.Everyone(3), (9, 18, 2)),
    ],
    ids=["as a round opens", "peers"],
)
def test_simulate_and_inspect_agree(algorithm, arrivals, expected):
    setting = algorithm, ENV, arrivals
    run = fb.simulate(*setting, rounds=50, seeds=1).isel(round=-1).squeeze()
    assert (run["stopping_pulls"], run["messages"].sum(), run["answer"]) == expected
    pulls = fb.inspect(*setting, rounds=50)
    assert (len(pulls), pulls["messages"].sum(), pulls.attrs["answer"]) == expected
    assert pulls["regret"].sum() == run["regret"] == 0.75 * expected[0]


CHANGING = np.ones((100, 3, 2))
CHANGING[57, 1, 1] = 2


@fb.component
class OwnTable(fb.envs.Recorded):
    """Nothing is known of a user's env, so a sample of its draws is compared."""


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (fb.envs.UniformBox(2, 3), "UniformBox offers other arms"),
        (fb.envs.Pool(2, 3, sets=4), "Pool has 4 sets"),
        (fb.envs.Recorded(CHANGING, np.ones((100, 3))), "Recorded offers other arms"),
        (OwnTable(CHANGING, np.ones((100, 3))), "OwnTable offers other arms"),
    ],
)
def test_arms_that_change_are_refused(env, cause):
    with pytest.raises(ValueError, match=f"Deadline .* one fixed arm set, but the env {cause}"):
        fb.simulate(Deadline(5), env, fb.arrivals.Uniform(2), rounds=100)


def test_arms_that_stay_the_same_until_the_horizon_are_accepted():
    for kind in (fb.envs.Recorded, OwnTable):
        env, arrivals = kind(CHANGING, np.ones((100, 3))), fb.arrivals.Uniform(2)
        assert check_setting({"": Deadline(5)}, env, arrivals, rounds=57)[1].arms == 3


def test_a_wrong_hook_or_a_clashing_name_is_refused():
    @fb.component
    class Flag(Deadline):
        def final_answer(self, problem, state):
            return state.pulls > self.limit

    @fb.component
    class Correct(Progressed):
        pass

    with pytest.raises(ValueError, match="final_answer must return an arm or -1"):
        simulate(Flag(5), rounds=20)
    with pytest.raises(ValueError, match="has its own correct"):
        simulate(Deadline(5), rounds=20, track=[Correct()])
