"""The description of settings that results, checkpoints and manifests store, as plain JSON data.

A component becomes a dict of its `type` and its fields. A large array becomes its shape and a
digest. A function becomes its name, and its code is known by a digest of what it traces to.
"""

import dataclasses
import hashlib
import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fedjax_bandits import validation
from fedjax_bandits.components import BUILT_IN, is_component, settings_in

CODE = "traced code"  # the key of a component's digests; no field can have this name

_LISTED_VALUES = 256  # larger arrays are described by their shape and a digest
_SCHEDULE_SAMPLES = 2**16
# The values that were in effect before the built-in classes gained these fields.
BEFORE_THE_FIELD: dict[str, Any] = {
    "agent": None,
    "believed": None,
    "intercept": False,
    "protocol": "personal",
    "reward_bound": 1.0,
    "theta_norm": 1.0,
    "variant": "he",
}


def describe(value: Any, rounds: int, name: str = "") -> Any:
    """Describe a value. `name` is the field that holds it; a `beta` is sampled over `rounds`."""
    if (parts := _parts(value)) is not None:
        kind = {"type": type(value).__name__} if is_component(value) else {}
        return kind | {key: describe(part, rounds, key) for key, part in parts.items()}
    if isinstance(value, list | tuple):
        return [describe(item, rounds) for item in value]
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        array = np.asarray(jax.random.key_data(jnp.asarray(value)) if is_key(value) else value)
        if array.size <= _LISTED_VALUES:
            return array.tolist()
        return {"shape": list(array.shape), "sha256": hashlib.sha256(array.tobytes()).hexdigest()}
    if isinstance(value, str | int | float | None):
        return value
    if not callable(value):
        return {"object": type(value).__name__}
    function = {"function": getattr(value, "__qualname__", type(value).__name__)}
    return function | (_samples(value, rounds) if name == "beta" else {})


def undescribed_digest(value: Any) -> str:
    """Return a digest of the numbers that `describe` does not reach.

    Those are in a user's `field(init=False)`, and in pytrees that are not dataclasses.
    """
    digest = hashlib.sha256()
    for leaf in _undescribed(value):
        digest.update(json.dumps(describe(leaf, 0)).encode())
    return digest.hexdigest()


def without_data(env: Any) -> Any:
    """Replace the arrays and names in an environment's description by digests; `theta` stays."""
    items = env.values() if isinstance(env, dict) else env if isinstance(env, list) else None
    if items is None or is_code(env) or (isinstance(env, dict) and "sha256" in env):
        return env
    if isinstance(env, dict) and ("type" in env or any(map(_describes_a_part, items))):
        return {k: part if k in ("theta", CODE) else without_data(part) for k, part in env.items()}
    if isinstance(env, list) and any(isinstance(item, dict) for item in items):
        return list(map(without_data, env))
    text = json.dumps(json.loads(json.dumps(env), parse_constant=str))  # as a result spells NaN
    return {"length": len(env), "sha256": hashlib.sha256(text.encode()).hexdigest()}


def with_defaults(stored: Any, value: Any, rounds: int) -> Any:
    """Give a stored description of `value` the fields that its class has gained since."""
    if isinstance(value, list | tuple) and isinstance(stored, list) and len(stored) == len(value):
        return [with_defaults(*pair, rounds) for pair in zip(stored, value, strict=True)]
    if (parts := _parts(value)) is None or not isinstance(stored, dict):
        return stored
    filled = {key: with_defaults(part, parts.get(key), rounds) for key, part in stored.items()}
    for field in dataclasses.fields(value) if is_component(value) else ():
        factory = field.default_factory
        default = field.default if factory is dataclasses.MISSING else factory()
        if field.name in _built_in_fields(type(value)):
            default = BEFORE_THE_FIELD.get(field.name, default)
        if field.init and field.name not in stored and default is not dataclasses.MISSING:
            filled[field.name] = describe(default, rounds, field.name)
    return filled


def lacks_a_digest(described: Any) -> bool:
    """Tell whether any code in a description was traced, but could not be digested."""
    if not isinstance(described, dict):
        return False
    own = described.get(CODE, {}).get("digests", {})
    return None in own.values() or any(map(lacks_a_digest, described.values()))


def is_code(described: Any) -> bool:
    """Tell whether this describes a function, or an object that is known only by its class."""
    return isinstance(described, dict) and next(iter(described), "") in ("function", "object")


def is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _describes_a_part(described: Any) -> bool:
    return isinstance(described, dict) and ("type" in described or is_code(described))


def _undescribed(value: Any) -> Iterator[Any]:
    if (parts := _parts(value)) is not None:
        for field in dataclasses.fields(value) if is_component(value) else ():
            if not field.init and field.name not in _built_in_fields(type(value)):
                yield from jax.tree.leaves(getattr(value, field.name, None))
        value = list(parts.values())
    if isinstance(value, list | tuple):
        yield from itertools.chain.from_iterable(map(_undescribed, value))
    elif not jax.tree_util.all_leaves([value]):
        yield from jax.tree.leaves(value)


def _built_in_fields(cls: type) -> set[str]:
    bases = (base for base in cls.__mro__ if base in BUILT_IN)
    return {name for base in bases for name in getattr(base, "__dataclass_fields__", ())}


def _parts(value: Any) -> dict[str, Any] | None:
    if isinstance(value, Mapping):
        return {str(key): part for key, part in value.items()}
    return settings_in(value) if is_component(value) else None


def _samples(schedule: Any, rounds: int) -> dict[str, Any]:
    counts = np.linspace(0, rounds - 1, min(rounds, _SCHEDULE_SAMPLES)).astype(np.int32)
    try:
        values = np.asarray(jax.vmap(lambda count: jnp.float32(schedule(count)))(counts))
    except TypeError:  # a user's own `beta`, which takes other arguments
        return {}
    validation.non_negative("every value of the schedule beta", values.min())
    digest = hashlib.sha256(values.tobytes()).hexdigest()
    return {"first": float(values[0]), "last": float(values[-1]), "sha256": digest}
