"""Feedback that another policy logged, replayed by rejection sampling (Li et al. 2011)."""

import dataclasses
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from fedjax_bandits import arrivals, validation
from fedjax_bandits._jax import random
from fedjax_bandits.components import component, normalise, static
from fedjax_bandits.data import frames, preparation, tables
from fedjax_bandits.envs.holders import Holders, holders_of
from fedjax_bandits.protocols import Draw, Environment

MAX_ARMS = 10_000
_FEW_ACCEPTED = 100


@component
class Logged(Environment):
    """A log of actions and their rewards. Each pull uses up one row, in the given order.

    The agent chooses among all arms. The row is accepted if the choice is the logged action, and
    then with chance min(p) / p, where p is its propensity. A rejected row teaches nothing and
    sends nothing. A log has no regret, so results give the reward for each accepted row.

    Args:
        features: `[rows, dim]` or a DataFrame, for one model an arm, scaled as in
            `Classification`. Or `[rows, arms, dim]`, for one shared model, left as they are.
        actions: The arm that was played in each row, from 0.
        rewards: What it paid.
        propensities: The logger's chance of playing it, in (0, 1].
        arms: By default the middle axis of the features, or else the largest action plus 1.
        agent: Who logged each row. `env.arrivals` then gives each row to its agent.

    The other arguments are those of `Classification`.

    >>> import fedjax_bandits as fb
    >>> env = fb.envs.Logged([[1.0], [2.0]], [0, 2], rewards=[1, 0], propensities=[0.5, 0.1])
    >>> env.rounds, env.arms
    (2, 3)
    """

    features: Any
    actions: Any
    rewards: Any
    propensities: Any
    _: dataclasses.KW_ONLY
    arms: Any = static(default=None)
    standardize: bool = static(default=False)
    unit_length: bool = static(default=True)
    intercept: bool = static(default=False)
    agent: Any = None
    scaled: Any = dataclasses.field(init=False, repr=False)  # the features that learners see
    _chances: Any = dataclasses.field(init=False, repr=False)  # of accepting a matching row

    def __post_init__(self) -> None:
        names = ("actions", "rewards", "propensities")
        roles = {name: getattr(self, name) for name in (*names, "agent")}
        features, scaled, roles = self._features(roles)
        actions, rewards, propensities = (
            validation.array(name, roles.get(name), rows=len(features)) for name in names
        )
        arms = self.arms
        if arms is not None:
            validation.count("arms", arms)
        if features.ndim == 3 and (arms := arms or features.shape[1]) != features.shape[1]:
            raise ValueError(f"arms={arms}, but the features have {features.shape[1]} arms")
        _check_rows(actions, propensities, arms, lambda row: f"row {row}")
        normalise(
            self,
            features=features,
            actions=actions.astype(np.int32),
            rewards=rewards,
            propensities=propensities,
            arms=arms or int(actions.max()) + 1,
            agent=Holders.of(roles["agent"], len(features)) if "agent" in roles else None,
            scaled=scaled,
            _chances=propensities.min() / propensities,
        )

    def _features(self, roles: dict[str, Any]) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        head = self.features[:1] if isinstance(self.features, list | tuple) else self.features
        if np.ndim(head) != 3:
            features, roles, _ = frames.tidy(self.features, roles)
            scaling = (self.intercept, self.standardize, self.unit_length)
            return features, preparation.scaled(features, *scaling), roles
        if self.standardize or self.intercept:
            raise ValueError(
                "features of shape [rows, arms, dim] stay as they are; leave out standardize and "
                "intercept"
            )
        features = validation.array("features", self.features, rows=None, arms=None, dim=None)
        given = {role: frames.one_column(v) for role, v in roles.items() if v is not None}
        return features, features, given

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        *,
        action: str | int,
        reward: str | int,
        propensity: str | int,
        agent: str | int | None = None,
        drop: Sequence[str | int] = (),
        as_text: Sequence[str | int] = (),
        missing: str | None = None,
        gap: float | str | None = None,
        format: str | None = None,
        header: bool | None = None,
        separator: str | None = None,
        decimal: str = ".",
        encoding: str = "utf-8",
        quiet: bool = False,
        arms: int | None = None,
        standardize: bool = False,
        unit_length: bool = True,
        intercept: bool = False,
    ) -> "Logged":
        """Read a log, whose other columns are the features, and say what was read.

        Args:
            path: A file on this machine.
            action: The column of actions, by name or by position from 0.
            reward: The column of rewards.
            propensity: The column of propensities.

        The other arguments are those of `Classification.from_file` and of the class.
        """
        gap = preparation.check_options(missing, gap)
        wanted = {"action": action, "reward": reward, "propensity": propensity}
        reading = tables.Reading(format, as_text, header, separator, decimal, encoding)
        table = tables.read(path, reading, wanted=[*wanted.values(), agent])
        roles = table.find_roles(**{r: table.find(r, c) for r, c in wanted.items()}, agent=agent)
        needed = [preparation.names_with_gap(table.columns[i], gap) for i in roles.values()]
        needed[1] = needed[1].with_gap(gap)
        prepared = preparation.prepare(table.features(roles.values(), drop), needed, missing, gap)
        found = [column.take(prepared.kept) for column in needed]
        actions, rewards, propensities = (column.measures() for column in found[:3])
        _check_rows(actions, propensities, arms, found[0].where)
        env = cls(
            prepared.features,
            actions,
            rewards,
            propensities,
            arms=arms,
            standardize=standardize,
            unit_length=unit_length,
            intercept=intercept,
            agent=found[3].identifiers() if found[3:] else None,
        )
        tables.say(
            quiet,
            table,
            *prepared.notes,
            f"action: {found[0].name}, with {env.arms:,} arms",
            f"reward: {found[1].name}, with mean {rewards.mean():g}",
            f"replay accepts about {env.rounds * propensities.min():,.0f} rows",
            *(f"agent: {column.name}, with {env.agent}" for column in found[3:]),
            *prepared.sources,
        )
        return env

    @property
    def rounds(self) -> int:
        """The number of rows."""
        return len(self.actions)

    @property
    def agents(self) -> int:
        """The number of agents who logged rows. `env.agent.names` lists them."""
        return len(holders_of(self, "agents").names)

    @property
    def arrivals(self) -> arrivals.Recorded:
        """Each row's own agent."""
        return arrivals.Recorded(holders_of(self, "arrivals").codes, self.agents)

    @property
    def per_arm(self) -> bool:
        return self.scaled.ndim == 2

    @property
    def replays(self) -> bool:
        return True

    def check(self, agents: int, pulls: int) -> None:
        if pulls > self.rounds:
            raise ValueError(
                f"the run needs up to {pulls:,} pulls, but the log has {self.rounds:,} rows; run "
                "fewer rounds"
            )
        if isinstance(self.propensities, jax.core.Tracer):
            return
        if 0 < (expected := pulls * self.propensities.min()) < _FEW_ACCEPTED:
            warnings.warn(
                f"replay will accept only about {expected:.0f} of {pulls:,} rows, too few to "
                "compare learners; use a longer log, or fb.estimate for a fixed policy",
                RuntimeWarning,
                stacklevel=2,
            )

    def draw(
        self, instance: None, key: PRNGKeyArray, pull: Int[Array, ""], agent: Int[Array, ""]
    ) -> Draw:
        features, action, reward, chance = (
            jnp.asarray(rows).at[pull].get(mode="clip")
            for rows in (self.scaled, self.actions, self.rewards, self._chances)
        )
        is_kept = (chance >= 1) | (random.uniform(key, pull) < jnp.float32(chance))
        rewards = jnp.where(is_kept & (jnp.arange(self.arms) == action), reward, jnp.nan)
        features = jnp.broadcast_to(features, (self.arms, features.shape[-1]))
        return Draw(features, jnp.zeros_like(rewards), rewards)


def _check_rows(
    actions: np.ndarray, propensities: np.ndarray, arms: Any, place: Callable[[int], str]
) -> None:
    most = arms if isinstance(arms, int) and arms > 0 else MAX_ARMS
    if (stray := (actions < 0) | (actions >= most) | (actions % 1 != 0)).any():
        row = int(stray.argmax())
        raise ValueError(
            f"actions must be integers from 0 to {most - 1:,}, but {place(row)} has "
            f"{actions[row]:g}; number the arms from 0, or raise arms="
        )
    if (stray := (propensities <= 0) | (propensities > 1)).any():
        row = int(stray.argmax())
        raise ValueError(
            f"propensities must be in (0, 1], but {place(row)} has {propensities[row]:g}; give "
            "the logger's chance of the logged action, not a weight or a percentage"
        )
