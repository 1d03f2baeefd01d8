"""Settings that a user may leave out, and that the environment then decides.

Such a setting defaults to None. Its class has a method `_left_out(rewards)`, which returns the
values to fill in. The simulator fills them in before it describes or traces a job.
"""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import jax
from jaxtyping import ArrayLike

from fedjax_bandits.components import is_component, normalise

Part = TypeVar("Part")
_LITTLE_NOISE = 0.01


class Rewards(Protocol):
    """The scale and noise of an environment's rewards. A call may draw a sample, which is slow."""

    def scale(self) -> Any:
        """Return the `reward_scale`."""

    def theta_norm(self) -> Any:
        """Return the scale, or the length of the true theta if that is known and larger."""

    def noise(self, asker: Any) -> Any:
        """Return the `reward_noise`. If it is unknown, the job is refused in `asker`'s name."""


def scale_for(part: Any, name: str, rewards: Rewards) -> dict[str, Any]:
    """Fill in a setting with the scale, if it was left out."""
    return {name: rewards.scale()} if getattr(part, name) is None else {}


def noise_for(part: Any, rewards: Rewards, *, positive: bool = False) -> dict[str, Any]:
    """Fill in `noise_std`, if it was left out. With `positive`, a noise of 0 becomes 0.01."""
    if part.noise_std is not None:
        return {}
    noise = rewards.noise(part)
    return {"noise_std": noise + (noise == 0) * _LITTLE_NOISE if positive else noise}


def or_one(setting: ArrayLike | None) -> Any:
    """Return a setting, or 1 if it is still None, as it is outside a simulation."""
    return 1.0 if setting is None else setting


def noise_of(part: Any) -> Any:
    """Return `noise_std`. Outside a simulation nothing fills it in, so it must have been given."""
    if part.noise_std is None:
        raise ValueError(
            f"{type(part).__name__} needs noise_std here: only an algorithm that is passed to the "
            "simulator, or is a field of one, gets it from the environment"
        )
    return part.noise_std


def with_changes(part: Part, changes_of: Callable[[Any], dict[str, Any]]) -> Part:
    """Overwrite fields of a component and of all that it holds, without checking them again."""
    changes = {}
    for field in dataclasses.fields(part):  # type: ignore[arg-type]
        value = getattr(part, field.name)
        if field.metadata.get("static") and not is_component(value):
            continue
        old, structure = jax.tree.flatten(value, is_leaf=is_component)
        new = [with_changes(one, changes_of) if is_component(one) else one for one in old]
        if any(one is not other for one, other in zip(old, new, strict=True)):
            changes[field.name] = jax.tree.unflatten(structure, new)
    if changes := changes | changes_of(part):
        part = copy.copy(part)
        normalise(part, **changes)
    return part
