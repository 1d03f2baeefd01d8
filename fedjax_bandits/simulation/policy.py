"""An algorithm in the user's own loop."""

import io
import os
import secrets
import sys
import threading
from typing import Any

import cloudpickle
import numpy as np
from jaxtyping import ArrayLike

from fedjax_bandits import arrivals, validation
from fedjax_bandits.algorithms.private.noisy_sync import why_not_private
from fedjax_bandits.engine.left_out import follows_scale
from fedjax_bandits.engine.world import Keys
from fedjax_bandits.interfaces import Algorithm, Environment
from fedjax_bandits.simulation import policy_file
from fedjax_bandits.simulation.job import make_job
from fedjax_bandits.simulation.outside_world import ScaleCheck, known_world
from fedjax_bandits.simulation.policy_decisions import Decision, from_ticket
from fedjax_bandits.simulation.policy_run import Run

_MOST_SAMPLES = 10**7


class Policy:
    """An algorithm that you step yourself, on arms and rewards from anywhere.

    Call `decide` for an agent, and pass the decision to `observe` whenever its reward is known. If
    each reward comes before its agent acts again, `choose` and `observe` by agent are enough.
    On the same data and seed, it makes the decisions that `simulate` makes.

    Args:
        algorithm: Any algorithm, also inside `Networked`.
        agents: The number of agents.
        arms: The most arms in an offer. Pad a smaller one, and mask it with `available`.
        dim: The length of an arm's features.
        rounds: The horizon. Choosing past it is refused.
        seed: It decides ties, the algorithm's own randomness and a network's failures. By default
            those come from fresh entropy, since privacy noise from a known seed hides nothing.
        everyone: Whether a round is one pull by each agent, as with `arrivals.Everyone`, or just
            one pull. By default it is so for algorithms whose agents act at once, as DisLinUCB's.
        per_arm: Whether to keep one model for each arm.
        sets: All decision sets, `[sets, arms, dim]`, equally likely. It is for algorithms that
            plan on them, such as DisBE-LUCB and DELB.
        reward_scale: The largest absolute mean of a reward, which a radius that was left out
            follows. By default it is 1. Rewards that are clearly larger are refused.
        env: An environment whose public knowledge the agents have, in place of `per_arm`, `sets`
            and `reward_scale`. Nothing is drawn from it.
        dtype: As in `simulate`.

    Raises:
        ValueError: The algorithm takes a privacy budget but is not private. The methods
            raise it where `simulate` would fail the run.

    >>> import fedjax_bandits as fb, numpy as np
    >>> policy = fb.Policy(fb.FedLinUCB(alpha=0), agents=2, arms=2, dim=2, rounds=100, seed=0)
    >>> for round in range(50):
    ...     arm = policy.choose(round % 2, np.eye(2))
    ...     policy.observe(round % 2, reward=[0.0, 1.0][arm])
    >>> arm, policy.messages
    (1, 100)
    """

    def __init__(
        self,
        algorithm: Algorithm,
        *,
        agents: int,
        arms: int,
        dim: int,
        rounds: int,
        seed: int | None = None,
        everyone: bool | None = None,
        per_arm: bool = False,
        sets: ArrayLike | None = None,
        reward_scale: float | None = None,
        env: Environment | None = None,
        dtype: Any = None,
    ):
        validation.instance("algorithm", algorithm, Algorithm, "FedLinUCB()")
        if reason := why_not_private(algorithm):
            raise ValueError(reason)
        if seed is not None:
            validation.count("seed", seed, minimum=0)
        everyone = algorithm.simultaneous if everyone is None else everyone
        validation.flag("everyone", everyone)
        assumes_scale = env is None and follows_scale(algorithm)
        is_unknown = env is None and sets is None
        env = known_world(arms, dim, per_arm, sets, reward_scale, env)
        who = arrivals.Everyone(agents) if everyone else arrivals.Uniform(agents)
        try:
            job = make_job(algorithm, env, who, rounds, [seed or 0], 1, dtype)
        except ValueError as error:
            text = str(error).replace(", which the env OutsideWorld does not state", "")
            hint = "; tell Policy what the agents know with sets= or env="
            raise ValueError(text + hint * (is_unknown and "env" in text)) from None
        if (job.problem.arms, job.problem.dim) != (arms, dim):
            raise ValueError(f"env has arms={job.problem.arms} and dim={job.problem.dim}")
        self._run, self._lock = Run(job, _fresh_keys() if seed is None else None), threading.RLock()
        self._run.start()
        if assumes_scale:
            self._run.history.scale_check = ScaleCheck(float(max(1, reward_scale or 1)))

    def decide(
        self,
        agent: int,
        features: ArrayLike,
        available: ArrayLike | None = None,
        *,
        info: dict[str, Any] | None = None,
    ) -> Decision:
        """Choose an arm for `agent`, whose reward may come at any later time, or never.

        The arguments are those of `choose`. The result's `arm` is the one to play. An algorithm
        that cannot take a reward late, such as DisBE-LUCB, refuses to go on without it.
        """
        with self._lock:
            return self._run.decide(agent, features, available, info)

    def choose(
        self,
        agent: int,
        features: ArrayLike,
        available: ArrayLike | None = None,
        *,
        info: dict[str, Any] | None = None,
    ) -> int:
        """Return the arm that `agent` plays. It must observe the reward before it acts again.

        Args:
            agent: Its index, from 0.
            features: The arms on offer, `[arms, dim]`.
            available: `[arms]`, true for those that may be chosen. By default, all.
            info: The public extras that `env` would give. A pool's `"set"` is found for you.
        """
        with self._lock:
            return self._run.choose(agent, features, available, info)

    def observe(
        self,
        agent: Decision | str | int | None = None,
        reward: float | None = None,
        *,
        decision: Decision | str | None = None,
    ) -> None:
        """Give a reward to the agent that earned it. It learns, and exchanges if that is due.

        Agents that act at once learn together when their round ends, which is when it has all its
        rewards or the next one begins. To save a call into JAX, the work waits until its result is
        needed, which is usually the next choice.

        Args:
            agent: A decision, or its `ticket`. After `choose`, the agent's index.
            reward: A finite number, or a click as `True` or `False`. If it is refused, the decision
                still awaits its reward.
            decision: Another name for the first argument.
        """
        if agent is not None and decision is not None:
            raise ValueError("observe takes either agent or decision, but got both")
        given = decision if agent is None else agent
        with self._lock:
            self._run.observe(from_ticket(given) if isinstance(given, str) else given, reward)

    def probabilities(
        self,
        agent: int,
        features: ArrayLike,
        available: ArrayLike | None = None,
        *,
        samples: int = 1000,
        info: dict[str, Any] | None = None,
    ) -> np.ndarray:
        """Return each arm's chance of being chosen, if `agent` were to decide on this offer next.

        It changes nothing. The chances are the shares of `samples` choices, so they are exact if
        the choice is certain, and otherwise have a standard error of at most 0.5 / sqrt(samples).
        One of the samples is the next choice itself, whose chance is therefore never 0.

        If `agent` may not decide now, as after the last round, it is shown the offer in the
        current round. The other arguments are those of `choose`.
        """
        validation.count("samples", samples)
        if samples > _MOST_SAMPLES:
            raise ValueError(f"samples must be at most {_MOST_SAMPLES:,}, got {samples:,}")
        with self._lock:
            return self._run.count_choices(agent, features, available, info, samples) / samples

    @property
    def stopped(self) -> bool:
        """Whether the algorithm has given its final answer, as one that seeks the best arm does.

        From then on it chooses that arm, learns nothing more and sends no messages.
        """
        return self.answer is not None

    @property
    def answer(self) -> int | None:
        """The arm with which the algorithm has stopped, or None if it has not."""
        with self._lock:
            self._run.learn()
            return self._run.answer

    @property
    def messages(self) -> int:
        """The messages sent so far, in all directions."""
        with self._lock:
            self._run.learn()
            return self._run.history.sent

    @property
    def state(self) -> Any:
        """A copy of the algorithm's state, laid out as in `rollout`."""
        with self._lock:
            return self._run.state()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all that is needed to go on, also with the decisions that await their rewards.

        The file is replaced whole. A policy that has failed raises, and leaves the file as it is.
        """
        with self._lock:
            policy_file.write(path, self._run.stored())

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        algorithm: Algorithm | None = None,
        *,
        env: Environment | None = None,
    ) -> "Policy":
        """Return a policy that goes on as the saved one would have. The file runs no code.

        Args:
            path: A file that `save` wrote.
            algorithm: The same algorithm again. It is needed only if it holds a class or a
                function of your own, such as a schedule for `beta`.
            env: The same `env` again, only if it is your own class and has a `set_sampler`.

        Raises:
            ValueError: The file is damaged, is from a newer release, or is of another algorithm.
        """
        policy = cls.__new__(cls)
        policy._restore(policy_file.read(path), algorithm, env)
        return policy

    def __getstate__(self) -> tuple[policy_file.Stored, bytes]:
        with self._lock:
            stored = self._run.stored()
        _Pickler(file := io.BytesIO()).dump(policy_file.own_parts(stored, self._run.job))
        return stored, file.getvalue()

    def __setstate__(self, saved: tuple[policy_file.Stored, bytes]) -> None:
        self._restore(saved[0], *cloudpickle.loads(saved[1]))

    def _restore(self, stored: policy_file.Stored, algorithm: Any, env: Any) -> None:
        self._run = Run.restored(stored, policy_file.restored_job(stored, algorithm, env))
        self._lock = threading.RLock()


class _Pickler(cloudpickle.Pickler):
    """Takes closures such as schedules. A script's classes go by name, as copies are no pytrees."""

    def reducer_override(self, value: Any) -> Any:
        is_of_script = isinstance(value, type) and value.__module__ == "__main__"
        if is_of_script and getattr(sys.modules["__main__"], value.__name__, None) is value:
            return NotImplemented
        return super().reducer_override(value)


def _fresh_keys() -> np.ndarray:
    return np.frombuffer(secrets.token_bytes(8 * len(Keys._fields)), np.uint32).reshape(-1, 2)
