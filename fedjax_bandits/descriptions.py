"""A job's settings as plain data, and whether stored ones mean the same."""

import dataclasses
import hashlib
import json
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fedjax_bandits import validation
from fedjax_bandits.fingerprints import digests_of

_LISTED_VALUES = 256  # larger arrays are described by their shape and a digest
_SCHEDULE_SAMPLES = 2**16


def describe(value: Any, rounds: int, name: str = "") -> Any:
    """Return values that JSON can hold. `name` is that of the field that holds `value`."""
    if (parts := _parts(value)) is not None:
        kind = {"type": type(value).__name__} if dataclasses.is_dataclass(value) else {}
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
        return {"object": type(value).__name__} | digests_of(value)
    function = {"function": getattr(value, "__qualname__", type(value).__name__)}
    return function | (_samples(value, rounds) if name == "beta" else {}) | digests_of(value)


def difference(stored: Any, value: Any, rounds: int, place: str = "") -> str | None:
    """Name the first setting of `value` that differs. One that was not stored has its default."""
    name, parts = place.rpartition(".")[2], _parts(value)
    if parts is not None and isinstance(stored, dict):
        return _difference_of_parts(stored, value, parts, rounds, place)
    if isinstance(value, list | tuple) and isinstance(stored, list) and len(stored) == len(value):
        pairs = enumerate(zip(stored, value, strict=True))
        inner = (difference(old, new, rounds, f"{place}[{i}]") for i, (old, new) in pairs)
        return next(filter(None, inner), None)
    now = describe(value, rounds, name)
    if isinstance(now, dict) and "values" in now:
        same = stored == repr(value) or _is_same_object(stored, now, rounds)
        return None if same else f"{place[1:]} was another {next(iter(now))}{_doubt(stored, now)}"
    same = stored == now or json.dumps(stored) == json.dumps(now)  # NaN equals itself as text
    return None if same else f"{place[1:]} was {stored!r:.80}, not {now!r:.80}"


def is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _parts(value: Any) -> dict[str, Any] | None:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
    return {str(key): part for key, part in value.items()} if isinstance(value, Mapping) else None


def _difference_of_parts(
    stored: dict[str, Any], value: Any, parts: dict[str, Any], rounds: int, place: str
) -> str | None:
    if dataclasses.is_dataclass(value):
        parts = {"type": type(value).__name__} | parts
        if stored.get("type") != parts["type"]:
            return f"{place[1:]}.type was {stored.get('type')!r}, not {parts['type']!r}"
        stored = _defaults(value, stored, rounds) | stored
    if stored.keys() != parts.keys():
        return f"{place[1:]} had {list(stored)!r:.200}, not {list(parts)!r:.200}"
    inner = (difference(stored[key], parts[key], rounds, f"{place}.{key}") for key in parts)
    return next(filter(None, inner), None)


def _defaults(part: Any, stored: dict[str, Any], rounds: int) -> dict[str, Any]:
    found = {}
    for field in dataclasses.fields(part):
        if field.init and field.name not in stored:
            factory = field.default_factory
            default = field.default if factory is dataclasses.MISSING else factory()
            if default is not dataclasses.MISSING:
                found[field.name] = describe(default, rounds, field.name)
    return found


def _is_same_object(stored: Any, now: dict[str, Any], rounds: int) -> bool:
    if not isinstance(stored, dict):
        return False
    digests = [key for key in now if key in stored and key.startswith(("values", "bytecode"))]
    if "sha256" in stored and stored["sha256"] == now.get("sha256"):
        if rounds <= _SCHEDULE_SAMPLES or not digests:
            return True
    elif not digests:  # release 1 kept only a function's name, and a schedule's samples
        return "sha256" not in stored and stored.get("function", "") == now.get("function")
    return all(stored[key] == now[key] for key in digests)


def _doubt(stored: Any, now: dict[str, Any]) -> str:
    """Release 1 knew a schedule only by a digest of its samples, whose last bits depend on jax."""
    if not isinstance(stored, dict) or "values" in stored or "last" not in stored.keys() & now:
        return ""
    ends_agree = all(math.isclose(stored[end], now[end], rel_tol=1e-6) for end in ("first", "last"))
    return ", or another jax rounded its values; if so, resume it once with that jax" * ends_agree


def _samples(schedule: Any, rounds: int) -> dict[str, Any]:
    counts = np.linspace(0, rounds - 1, min(rounds, _SCHEDULE_SAMPLES)).astype(np.int32)
    try:
        values = np.asarray(jax.vmap(lambda count: jnp.float32(schedule(count)))(counts))
    except TypeError:  # a user's own `beta`, which takes other arguments
        return {}
    validation.non_negative("every value of the schedule beta", values.min())
    digest = hashlib.sha256(values.tobytes()).hexdigest()
    return {"first": float(values[0]), "last": float(values[-1]), "sha256": digest}
