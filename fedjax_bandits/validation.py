"""Checks of users' settings. Each raises a `ValueError` that names the argument.

Traced values pass unchecked, so that components can be built inside `jit` and `vmap`.
"""

import difflib
import math
import numbers
from collections.abc import Callable, Collection
from typing import Any

import jax
import numpy as np


def number(name: str, value: Any, holds: Callable[[float], bool], wanted: str) -> None:
    """Require one real number for which `holds` is true; `wanted` says so in words."""
    if isinstance(value, jax.core.Tracer):
        return
    is_scalar = isinstance(value, numbers.Real) or getattr(value, "shape", None) == ()
    if isinstance(value, bool) or not is_scalar or not holds(float(value)):
        raise ValueError(f"{name} must be {wanted}, got {value!r}")


def positive(name: str, value: Any) -> None:
    number(name, value, lambda v: 0 < v < math.inf, "a finite number above 0")


def non_negative(name: str, value: Any) -> None:
    number(name, value, lambda v: 0 <= v < math.inf, "a finite number, 0 or more")


def at_least(name: str, value: Any, minimum: float) -> None:
    """Require a number of at least `minimum`. Infinity is allowed, for a threshold never met."""
    number(name, value, lambda v: v >= minimum, f"a number, {minimum:g} or more")


def probability(name: str, value: Any) -> None:
    number(name, value, lambda v: 0 < v < 1, "a number between 0 and 1, both excluded")


def fraction(name: str, value: Any) -> None:
    number(name, value, lambda v: 0 <= v <= 1, "a number from 0 to 1")


def whole_number(name: str, value: Any, minimum: int = 0) -> None:
    """Require a whole number. It may be a float, since pytree leaves are stored as floats."""
    wanted = f"a whole number, {minimum} or more"
    number(name, value, lambda v: v >= minimum and v.is_integer(), wanted)


def count(name: str, value: Any, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer, {minimum} or more, got {value!r}")


def flag(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}")


def one_of(name: str, value: Any, choices: Collection[str]) -> None:
    if isinstance(value, str) and value in choices:
        return
    nearest = difflib.get_close_matches(str(value), choices, n=1)
    hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
    raise ValueError(f"{name} must be one of {', '.join(choices)}, got {value!r}{hint}")


def instance(name: str, value: Any, kind: type, example: str) -> None:
    if not isinstance(value, kind):
        raise ValueError(f"{name} must be an object such as {example}, got {value!r:.80}")


def array(name: str, value: Any, **axes: int | None) -> Any:
    """Return a finite float64 copy of `value` with the named axes; `None` allows any size."""
    if not isinstance(value, jax.core.Tracer):
        try:
            value = np.array(value, dtype=np.float64)
        except jax.errors.TracerArrayConversionError:  # a list that holds traced numbers
            value = jax.numpy.asarray(value, float)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be an array of numbers: {error}") from None
    sizes = zip(value.shape, axes.values(), strict=False)
    if value.ndim != len(axes) or any(got == 0 or want not in (None, got) for got, want in sizes):
        wanted = ", ".join(axis if n is None else f"{axis}={n}" for axis, n in axes.items())
        raise ValueError(f"{name} must have shape [{wanted}], got {list(value.shape)}")
    if isinstance(value, np.ndarray) and not np.isfinite(value).all():
        index = np.argwhere(~np.isfinite(value))[0].tolist()
        raise ValueError(f"{name} holds {value[*index]} in row {index[0]}, at index {index}")
    return value


def arm_mask(name: str, value: Any, **axes: int | None) -> Any:
    """Return a boolean mask that leaves an arm to choose in every row."""
    mask = array(name, value, **axes)
    if isinstance(mask, np.ndarray):
        if not np.isin(mask, (0, 1)).all():
            raise ValueError(f"{name} must hold only True and False")
        if not mask.any(axis=-1).all():
            raise ValueError(f"{name} leaves no arm in row {np.argmin(mask.any(axis=-1))}")
    return mask.astype(bool)


def weights(name: str, value: Any, **axes: int | None) -> Any:
    """Return non-negative weights, scaled to sum to 1 along the last axis."""
    value = array(name, value, **axes)
    if isinstance(value, np.ndarray) and ((value < 0).any() or not value.sum(axis=-1).all()):
        raise ValueError(f"{name} must be non-negative, and not all zero")
    return value / value.sum(axis=-1, keepdims=True)
