"""What a `.paper(...)` preset remembers, so that its constants always suit the problem.

A preset that is given its sizes refuses any others. One that is not holds NaN for each constant
that depends on them, until `with_sizes` works it out for a problem.
"""

import copy
import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp

from fedjax_bandits import validation
from fedjax_bandits.components import BUILT_IN, is_component, normalise, settings_in
from fedjax_bandits.interfaces.arrivals import Arrivals
from fedjax_bandits.interfaces.left_out import Rewards, with_changes

Part = TypeVar("Part")
Paper = TypeVar("Paper", bound=Callable[..., Any])

FROM_PROBLEM: Any = None  # the default of a size
# The constants that differ between two such problems are those that depend on the sizes.
_TRIALS = (
    {"agents": 2, "arms": 2, "dim": 2, "rounds": 10**6},
    {"agents": 3, "arms": 5, "dim": 4, "rounds": 10**7},
)
_STAND_IN = 0.5  # a value that every such constant may have


class Preset(NamedTuple):
    sizes: tuple[tuple[str, int], ...] = ()  # of "agents", "arms", "dim", "rounds" and "pulls"
    beta_per_noise: float = 0.0  # the slope of `beta` in a noise that was left out
    beta_per_scale: float = 0.0  # and in a `theta_norm` that was left out
    has_own_beta: bool = False  # a sweep has replaced it
    missing: tuple[str, ...] = ()  # the sizes that were left out
    arguments: tuple[tuple[str, Any], ...] = ()  # for calling `paper` once those are known


def preset_field() -> Any:
    """Declare `_preset`. It is no setting, so results and checkpoints do not record it."""
    return dataclasses.field(default=None, init=False, repr=False, metadata={"static": True})


def made_for(part: Part, preset: Preset = Preset(), **sizes: int) -> Part:  # noqa: B008
    """Mark a new component as a preset for these sizes."""
    normalise(part, _preset=preset._replace(sizes=tuple(sizes.items())))
    return part


def sizes_optional(paper: Paper) -> Paper:
    """Let a preset be called without the sizes whose default is `FROM_PROBLEM`."""
    parameters = inspect.signature(paper).parameters
    optional = {name for name, one in parameters.items() if one.default is not one.empty}
    sizes = [name for name in _TRIALS[0] if name in optional]

    @functools.wraps(paper)
    def call(cls: Any, **arguments: Any) -> Any:
        given = {name: arguments.pop(name, None) for name in sizes}
        given = {name: size for name, size in given.items() if size is not None}
        if len(given) == len(sizes):
            return paper(cls, **given, **arguments)
        for name, size in given.items():
            validation.count(name, size)
        # A static setting may suit only the real sizes, so the trials go without it.
        statics = {name: arguments.pop(name) for name in _statics(cls) & optional & {*arguments}}
        first, second = (paper(cls, **{n: one[n] for n in sizes}, **arguments) for one in _TRIALS)
        unit = {"rounds": "pulls"} if "pulls" in dict(first._preset.sizes) else {}
        preset = first._preset._replace(
            sizes=tuple((unit.get(name, name), size) for name, size in given.items()),
            missing=tuple(unit.get(name, name) for name in sizes if name not in given),
            arguments=tuple((arguments | given).items()),
        )
        part = _where_alike(dataclasses.replace(first, **statics), first, second)
        normalise(part, _preset=preset)
        return part

    return cast(Paper, call)


def with_sizes(part: Part, sizes: Mapping[str, int]) -> Part:
    """Work out the constants of each preset in `part` whose sizes were left out."""

    def changes_of(own: Any) -> dict[str, Any]:
        if not _lacks_sizes(own):
            return {}
        preset, takes = own._preset, inspect.signature(own.paper).parameters
        statics = {name: getattr(own, name) for name in _statics(own) & takes.keys()}
        found = {_argument(name): sizes[name] for name in preset.missing}
        sized = own.paper(**dict(preset.arguments) | statics | found)
        kept = {"sizes": preset.sizes, "has_own_beta": preset.has_own_beta}
        return _gaps(own, sized) | {"_preset": sized._preset._replace(**kept)}

    return with_changes(part, changes_of)


def env_for_run(env: Part, arrivals: Any, rounds: int) -> Part:
    """Give an environment's preset the sizes of its run. Bad arguments are left to their checks."""
    if not (is_component(env) and isinstance(arrivals, Arrivals)):
        return env
    validation.count("rounds", rounds)
    pulls = arrivals.most_pulls(int(rounds)) or int(rounds) * arrivals.width
    sizes = {"agents": arrivals.agents, "pulls": pulls, "rounds": pulls // arrivals.agents}
    return with_sizes(env, sizes)


def check_sizes(part: Any, **sizes: float) -> None:
    """Refuse a preset whose constants were worked out for other sizes, or for none."""
    if _lacks_sizes(part):
        missing = " and ".join(map(_argument, part._preset.missing))
        raise ValueError(f"{type(part).__name__}.paper cannot learn its {missing} here; give it")
    for name, size in part._preset.sizes if part._preset else ():
        if size != sizes[name]:
            unit = "pulls of all agents together" if name == "pulls" else name
            raise ValueError(
                f"{type(part).__name__}.paper was given {_argument(name)}={size}, but the problem "
                f"has {sizes[name]:.10g} for its {unit}, so the paper's constants do not hold; "
                "leave the sizes out, or pass the constants to the class itself"
            )


def preset_radius(part: Any, rewards: Rewards) -> dict[str, Any]:
    """Rescale a preset's `beta`, computed for a noise and a scale of 1, to the environment's."""
    preset, beta = part._preset or Preset(), part.beta
    if preset.has_own_beta:
        return {}
    if preset.beta_per_noise:
        beta = beta + preset.beta_per_noise * (rewards.noise(part) - 1)
    if preset.beta_per_scale:
        beta = beta + preset.beta_per_scale * (rewards.scale() - 1)
    return {} if beta is part.beta else {"beta": beta}


def for_any_size(algorithm: Part) -> Part:
    """Let the presets in an algorithm run on any problem, as a check of its interface must."""

    def forget(part: Any) -> dict[str, Any]:
        preset = getattr(part, "_preset", None)
        return {"_preset": preset._replace(sizes=())} if preset else {}

    return with_changes(algorithm, forget)


def replaced(part: Any, /, **changes: Any) -> Any:
    """Do as `dataclasses.replace` does, but keep the record that `part` is a preset."""
    settings = settings_in(part) if type(part) in BUILT_IN or _lacks_sizes(part) else {}
    gaps = [name for name, value in settings.items() if _is_nan(value) and name not in changes]
    new = dataclasses.replace(part, **changes, **dict.fromkeys(gaps, _STAND_IN))
    normalise(new, **dict.fromkeys(gaps, math.nan))
    if preset := getattr(part, "_preset", None):
        has_own_beta = preset.has_own_beta or "beta" in changes
        normalise(new, _preset=preset._replace(has_own_beta=has_own_beta))
    return new


def _lacks_sizes(part: Any) -> bool:
    return isinstance(getattr(part, "_preset", None), Preset) and bool(part._preset.missing)


def _argument(size: str) -> str:
    """Where agents act in turn, the papers count each pull as a round."""
    return "rounds" if size == "pulls" else size


def _statics(part: Any) -> set[str]:
    return {field.name for field in dataclasses.fields(part) if field.metadata.get("static")}


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)


def _where_alike(part: Any, first: Any, second: Any) -> Any:
    """Return `part` with NaN for each number in which two others like it differ."""
    if not is_component(first):
        return math.nan if isinstance(first, float) and first != second else part
    blanked = copy.copy(part)
    for name, value in settings_in(first).items():
        if not (is_component(value) and name in _statics(first)):
            own = _where_alike(getattr(part, name), value, getattr(second, name))
            normalise(blanked, **{name: own})
    return blanked


def _gaps(part: Any, sized: Any) -> dict[str, Any]:
    """Return the settings of `part`, with those of `sized` for any NaN."""
    filled = {}
    for name, value in settings_in(part).items():
        other = getattr(sized, name)
        if is_component(value) and type(value) is type(other):
            filled[name] = copy.copy(value)
            normalise(filled[name], **_gaps(value, other))
        elif isinstance(value, jax.Array) and isinstance(other, float):  # it has crossed `jit`
            filled[name] = jnp.where(jnp.isnan(value), other, value)
        elif _is_nan(value):
            filled[name] = other
    return filled
