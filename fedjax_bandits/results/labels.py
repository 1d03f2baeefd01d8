"""The text of swept values: short, on one line, distinct, and the same in every process."""

import dataclasses
import functools
import hashlib
import inspect
import numbers
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import jax
import numpy as np

from fedjax_bandits.components import is_component

_LONGEST = 60
_DIGITS = 4
_ADDRESS = re.compile(r"\b0x[0-9a-fA-F]{6,}")


class _Contents(NamedTuple):
    """What a value holds, as text with no memory address in it.

    Labels show a digest of this text and checkpoints go by labels, so it must not change.
    """

    text: str
    is_whole: bool = True  # equal texts mean equal values
    prints_stably: bool = True


def value_labels(values: Sequence[Any]) -> list[str]:
    """Label the values of one swept setting. Only equal values share a label.

    A value that prints badly, or like another, gets its name and a digest of its contents, which
    also keeps apart the labels of two sweeps that are merged. Its position is the last resort.

    >>> value_labels([0.5, "ring", np.array([1, 2]), np.eye(9), object(), object()])
    ['0.5', 'ring', '[1, 2]', 'array#8959', 'object#5', 'object#6']
    """
    contents = [_contents(value) for value in values]
    identities = [c.text if c.is_whole else id(v) for v, c in zip(values, contents, strict=True)]
    digests = [hashlib.sha256(c.text.encode()).hexdigest()[:_DIGITS] for c in contents]
    tagged = [f"{_name(value)}#{digest}" for value, digest in zip(values, digests, strict=True)]
    numbered = [f"{_name(v)}#{identities.index(identities[i]) + 1}" for i, v in enumerate(values)]
    labels = [_plain(v, c) or tag for v, c, tag in zip(values, contents, tagged, strict=True)]
    for fallbacks in (tagged, numbered):
        owners: dict[str, set[Any]] = {}
        for label, identity in zip(labels, identities, strict=True):
            owners.setdefault(label, set()).add(identity)
        labels = [
            fallback if len(owners[label]) > 1 else label
            for label, fallback in zip(labels, fallbacks, strict=True)
        ]
    return labels


def entry_label(family: str, place: Mapping[str, str]) -> str:
    return f"{family}({', '.join(f'{name}={text}' for name, text in place.items())})"


def swept_texts(label: str, family: str) -> dict[str, str]:
    """Return the text that a sweep's label shows for each setting, for legends and ticks.

    Settings hold only a digest of a function or a graph, so the label alone has its name.

    >>> swept_texts("F(rule=Rule(a=1, b=2), beta=3)", "F")
    {'rule': 'Rule(a=1, b=2)', 'beta': '3'}
    """
    if not (label.startswith(f"{family}(") and label.endswith(")")):
        return {}
    parts: list[str] = []
    for piece in re.split(r", (?=[\w.]+=)", label[len(family) + 1 : -1]):
        if parts and parts[-1].count("(") > parts[-1].count(")"):
            parts[-1] += f", {piece}"
        else:
            parts.append(piece)
    return {name: text for name, _, text in (part.partition("=") for part in parts) if text}


def warn_of_stray_keys(names: Iterable[str], **given: Mapping[str, Any]) -> None:
    """One dict may serve several outputs, so only a near miss or a dict of no use is a mistake."""

    def folded(name: Any) -> str:
        return re.sub(r"[-_\s]", "", str(name)).casefold()

    names = list(dict.fromkeys(names))
    for argument, by_name in given.items():
        keys = list(by_name)
        # The lines of a grid are named like `F, beta=1`.
        strays = [key for key in keys if key not in names and str(key).split(", ")[0] not in names]
        unstyled = {folded(name) for name in names if name not in keys}
        if strays != keys:
            strays = [key for key in strays if folded(key) in unstyled]
        if strays:
            warnings.warn(
                f"{argument} has no use for {strays!r:.200}; the result has {names!r:.200}",
                stacklevel=3,
            )


def _plain(value: Any, contents: _Contents) -> str | None:
    """Return the value as a reader would write it, if that is fit for a label."""
    if isinstance(value, float):
        text = f"{value:.12g}"
    elif is_array(value):
        text = str(np.asarray(value).tolist()) if value.size <= _LONGEST else ""
    elif inspect.isfunction(value):
        text = _call(value)
    else:
        text = str(value) if contents.prints_stably else ""
    is_fit = 0 < len(text) <= _LONGEST and text.isprintable() and not _ADDRESS.search(text)
    return text if is_fit else None


def _call(function: Any) -> str:
    """Show a closure as the call that made it, such as `constant_schedule(value=2)`."""
    held = _captured(function)
    if not held:
        return "" if function.__name__ == "<lambda>" else _name(function)
    if not all(isinstance(value, int | float) for value in held.values()):
        return ""
    return entry_label(_name(function), {name: f"{value:.12g}" for name, value in held.items()})


def _name(value: Any) -> str:
    if isinstance(value, functools.partial):
        return _name(value.func)
    if is_array(value):
        return "array"
    if isinstance(value, str):
        return " ".join(value.split())[: _LONGEST // 2]
    scopes = getattr(value, "__qualname__", type(value).__name__).split(".<locals>.")
    # Every Optax schedule is called `schedule` or nothing, so the maker's name says more.
    is_anonymous = len(scopes) > 1 and scopes[-1] in ("<lambda>", "schedule")
    is_made = is_anonymous and getattr(inspect.unwrap(value), "__closure__", None)
    return scopes[-2 if is_made else -1].strip("<>")[: _LONGEST // 2]


def _captured(function: Any) -> dict[str, Any]:
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    return defaults | dict(inspect.getclosurevars(function).nonlocals)


def is_array(value: Any) -> bool:
    """Whether NumPy can read the value as plain data."""
    if isinstance(value, jax.Array):
        return not jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
    return isinstance(value, np.ndarray | np.generic) and value.dtype != object


def _contents(value: Any, within: tuple[int, ...] = ()) -> _Contents:
    if isinstance(value, float | int) and not isinstance(value, bool):
        return _Contents(repr(value).removesuffix(".0"))
    if value is None or isinstance(value, str | bytes | numbers.Number):
        return _Contents(repr(value))
    if is_array(value):
        array = np.asarray(value)
        data = hashlib.sha256(array.tobytes()).hexdigest()
        return _Contents(f"{array.dtype}{array.shape}{data}")
    if id(value) in within:
        return _Contents("cycle")
    parts, is_whole = _parts(value)
    inner = [_contents(part, (*within, id(value))) for part in parts]
    texts = [part.text for part in inner]
    is_set = isinstance(value, Set)  # its order changes with the process
    return _Contents(
        f"{_name(value)}({','.join(sorted(texts) if is_set else texts)})",
        is_whole and all(part.is_whole for part in inner),
        not is_set and all(part.prints_stably for part in inner),
    )


def _parts(value: Any) -> tuple[list[Any], bool]:
    """Return what a value is made of, and whether that is all of it."""
    if isinstance(value, list | tuple | Set):
        return list(value), True
    if isinstance(value, Mapping):
        return list(value.items()), True
    if is_component(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)], True
    if hasattr(value, "is_directed") and not isinstance(value, type):  # a NetworkX graph
        return [list(value.nodes), list(value.edges(data=True))], True
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords], False
    if inspect.isfunction(value):
        # Not the bytecode, which changes with Python's version.
        constants = [c for c in value.__code__.co_consts if isinstance(c, int | float)]
        return [constants, value.__code__.co_names, _captured(value)], False
    if inspect.ismethod(value):
        return [value.__self__], False
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__], False
    # Only an unknown object's public data, since the rest may hold caches and handles.
    public = [item for item in getattr(value, "__dict__", {}).items() if item[0][:1] != "_"]
    return [(k, v) for k, v in public if isinstance(v, str | int | float) or is_array(v)], False
