"""A saved `Policy` goes on as the first would have. Run this file to write a `policyN.npz`."""

import json
import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import fedjax_bandits as fb
from fedjax_bandits.simulation import policy_file
from fedjax_bandits.storage import archives
from fedjax_bandits.storage.blueprints import blueprint, built
from fedjax_bandits.storage.descriptions import describe
from tests.algorithms.test_contract import REQUIRED
from tests.built_in import NAMES

HERE = Path(__file__).parent
RNG = np.random.default_rng(0)
SETS = RNG.uniform(-0.5, 0.5, (5, 4, 2))
SIZES = {"agents": 2, "arms": 4, "dim": 2, "rounds": 50}
VERSION_1 = HERE / "policy1.npz"


@fb.component
class Reporter(fb.Federated):
    """Agents that act at once, at random, and report their rewards when one is above `level`."""

    level: float = 0.5
    simultaneous = True

    def start(self, problem, key):
        return jnp.zeros(()), {"total": jnp.zeros(()), "key": key, "half": jnp.ones(2, "bfloat16")}

    def choose(self, problem, agent, offer):
        return fb.kernels.best_arm(jnp.zeros(problem.arms), offer.available, offer.bits)

    def observe(self, problem, agent, pull):
        return agent + pull.reward, pull.reward > self.level

    def send(self, problem, agent, now):
        return 0 * agent, agent

    def serve(self, problem, server, sums, now):
        return server | {"total": server["total"] + sums.sum()}, None, False

    def receive(self, problem, agent, answer, now):
        return agent


def go_on(policy, first, last):
    """Play some pulls, whose rewards come two pulls late. Return the decisions."""
    decisions = []
    for pull in range(first, last):
        decisions.append(policy.decide(pull % 2, SETS[pull % 5]))
        if len(decisions) > 2:
            policy.observe(decisions[-3], SETS[(pull - 2) % 5, decisions[-3].arm] @ [0.6, -0.4])
    return decisions


def arms_of(decisions):
    return [decision.arm for decision in decisions]


def test_a_copy_takes_the_rewards_that_were_open_at_the_save_and_no_later_ones(tmp_path, no_edits):
    policy = fb.Policy(Reporter(), **SIZES)
    late, never, done, early = (policy.decide(agent, SETS[0]) for agent in (0, 1, 1, 0))
    policy.observe(done, 0.125)
    assert np.asarray(policy.state.agents).tolist() == [0, 0.125]  # though its round is open
    policy.observe(early, 0.125)
    held = policy.decide(0, SETS[0])
    policy.observe(held, 0.25)  # its round has not ended
    policy.observe(late.ticket, 1.0)  # this calls for an exchange, at the end of that round
    policy.choose(1, SETS[0])
    policy.save(path := tmp_path / "new" / "policy")

    loaded, made = fb.Policy.load(path, Reporter()), []
    for one in (policy, loaded):
        assert one.messages == 0
        one.observe(1, 0.5)
        assert (one.messages, float(one.state.server["total"])) == (2, 2.0)
        with pytest.raises(ValueError, match="has had its reward already"):
            one.observe(late, 1.0)
        one.observe(never.ticket, 0.0)
        made.append(go_on(one, 0, 20))
    assert arms_of(made[0]) == arms_of(made[1])  # so the fresh keys were kept
    with pytest.raises(ValueError, match="or after the save that this one was loaded from"):
        loaded.observe(made[0][-1], 0.0)
    assert loaded.state.server["half"].dtype == jnp.bfloat16

    for algorithm, message in [
        (None, "needs its algorithm Reporter, .* pass it to Policy.load as algorithm="),
        (fb.OFUL(), "was saved with the algorithm Reporter, not OFUL"),
        (Reporter(level=2), "algorithm.level was 0.5, not 2.0"),
        ("Reporter", "algorithm must be an object"),
    ]:
        with pytest.raises(ValueError, match=message):
            fb.Policy.load(path, algorithm)


@pytest.mark.slow
def test_edited_code_is_refused(tmp_path, monkeypatch):
    fb.Policy(Reporter(), **SIZES).save(tmp_path / "policy")
    monkeypatch.setattr(Reporter, "send", lambda self, problem, agent, now: (agent, agent))
    with pytest.raises(ValueError, match="the code of its algorithm has changed"):
        fb.Policy.load(tmp_path / "policy", Reporter())


def test_a_pickle_holds_the_last_reward_and_none_of_the_environments_data(tmp_path):
    env = fb.envs.Recorded(np.ones((50, 4, 2)), np.full((50, 4), 3.21))
    policy = fb.Policy(fb.OFUL(), **SIZES, env=env, dtype="float32")
    x = SETS[0, policy.choose(0, SETS[0])]
    policy.observe(0, 2.0)  # it is learnt only with the next call
    copy = pickle.loads(pickled := pickle.dumps(policy))
    np.testing.assert_allclose(copy.state.estimate[0], 2 * x / (1 + x @ x), rtol=1e-6)
    assert (copy.messages, copy.state.estimate.dtype) == (2, np.float32)
    assert np.full(4, 3.21).tobytes() not in pickled
    copy.save(tmp_path / "policy")
    fb.Policy.load(tmp_path / "policy", fb.OFUL())  # its radius follows the same scale again
    with pytest.raises(ValueError, match=r"algorithm.beta was 3.21, not 1.0"):
        fb.Policy.load(tmp_path / "policy", fb.OFUL(beta=1))


def test_a_pickle_holds_a_schedule():
    policy = fb.Policy(fb.OFUL(beta=optax.linear_schedule(9.0, 0.0, 20)), **SIZES)
    copy = pickle.loads(pickle.dumps(policy))
    assert arms_of(go_on(copy, 0, 30)) == arms_of(go_on(policy, 0, 30))


def test_a_failed_policy_leaves_the_last_file_as_it_is(tmp_path):
    @fb.component
    class Lost(fb.UniformRandom):
        def rounding_risk(self, problem, state):
            return np.nan

    (path := tmp_path / "policy").write_text("the last good one")
    with pytest.raises(ValueError, match="Lost had failed"):
        fb.Policy(Lost(), **SIZES).save(path)
    assert path.read_text() == "the last good one"


def test_every_built_in_algorithm_is_built_again_from_its_blueprint():
    table = fb.links.Recorded(RNG.integers(0, 3, (200, 2)))
    algorithms = [
        *(getattr(fb, name)(**REQUIRED.get(name, {})) for name in NAMES),
        fb.Networked(
            fb.LinUCB(fb.DeterminantRule(2)), up=fb.links.chain(table, fb.links.Lossy(0.1))
        ),
        fb.DisLinUCB(np.inf, aggregate=fb.GeometricMedian(), beta=fb.SelfNormalized(0.1)),
        fb.Fourier(fb.Networked(fb.FedLinUCB(), up=table), phases=[0.5, 1]),
        fb.DecBELUCB(graph=[[0, 1], [1, 0]]),
        fb.Networked(fb.DecBELUCB(), peer=table, buffer=7),
    ]
    for algorithm in algorithms:
        again = built(json.loads(json.dumps(blueprint(algorithm, arrays := {}))), arrays)
        assert jax.tree.structure(again) == jax.tree.structure(algorithm)
        assert describe(again, 1) == describe(algorithm, 1)


def stored_policy():
    links = {"up": fb.links.Lossy(0.2), "down": fb.links.Delayed(3), "buffer": 8}
    algorithm = fb.Networked(fb.FedLinUCB(0.1, choice="thompson"), **links)
    policy = fb.Policy(algorithm, **SIZES, sets=SETS, seed=3)
    return policy, go_on(policy, 0, 20)[-1]


@pytest.mark.slow
def test_a_file_and_a_ticket_of_version_1_go_on_as_they_did():
    then = json.loads(VERSION_1.with_suffix(".json").read_text())
    policy = fb.Policy.load(VERSION_1)
    policy.observe(then["ticket"], 0.5)
    assert (arms_of(go_on(policy, 20, 50)), policy.messages) == (then["arms"], then["messages"])


def test_a_damaged_file_is_refused_or_reads_the_same(tmp_path):
    whole, path, refused = VERSION_1.read_bytes(), tmp_path / "policy", 0
    manifest, arrays, _ = policy_file.read(VERSION_1)
    for place in RNG.integers(len(whole), size=60):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        try:
            found = policy_file.read(path)
        except ValueError as error:
            refused += f"the policy {path} is damaged" in str(error)
        else:  # such as a date in the archive
            np.testing.assert_equal(found[:2], (manifest, arrays))
    assert refused > 30
    for data in (b"", whole[:-30], pickle.dumps([1]), (HERE / "checkpoint3.npz").read_bytes()):
        path.write_bytes(data)
        with pytest.raises(ValueError, match="is damaged, or was not saved by Policy"):
            fb.Policy.load(path)
    with pytest.raises(FileNotFoundError):
        fb.Policy.load(tmp_path / "absent")


def test_a_file_that_this_release_cannot_use_is_refused_with_the_cause(tmp_path):
    manifest, arrays, _ = policy_file.read(VERSION_1)
    unknown = {"algorithm": {"class": "algorithms.Later", "dict": {}}}
    for changes, more, message in [
        ({"policy_version": 2}, {}, "has format version 2, .* upgrade"),
        ({"blueprints": unknown}, {}, "this release has no class algorithms.Later"),
        ({"arrays": ["lost"]}, {}, "it lacks the array lost"),
        ({}, {"state.called": np.zeros(2)}, r"state.called was float64 of shape \(2,\), and is"),
    ]:
        archives.write(tmp_path / "policy", manifest | changes, arrays | more)
        with pytest.raises(ValueError, match=message):
            fb.Policy.load(tmp_path / "policy")
    np.savez(tmp_path / "objects.npz", manifest=np.array([{}]))
    with pytest.raises(ValueError, match="allow_pickle"):
        fb.Policy.load(tmp_path / "objects.npz")


if __name__ == "__main__":
    policy, decision = stored_policy()
    policy.save(path := HERE / f"policy{policy_file.FORMAT_VERSION}.npz")
    policy.observe(decision, 0.5)
    then = {"arms": arms_of(go_on(policy, 20, 50)), "messages": policy.messages}
    path.with_suffix(".json").write_text(json.dumps(then | {"ticket": decision.ticket}) + "\n")
