"""How descriptions of settings differ. Checkpoints, `merge` and the statistics all ask here."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from fedjax_bandits.components import BUILT_IN
from fedjax_bandits.storage.descriptions import BEFORE_THE_FIELD, CODE, is_code, without_data

ABSENT = "absent"  # the value of a setting that a description lacks
# The relative difference that is allowed between two machines' curves, which round differently.
TOLERANCES = {"float64": 1e-6, "float32": 1e-4}

# What a description means by a setting that it does not list.
_UNLISTED = BEFORE_THE_FIELD | {"aggregate": {"type": "Total"}, "track": {}, "triangular": False}
# Release 2 also described a function by digests of its bytecode, which are no longer made.
_KEYS_OF_CODE = ("function", "object", "first", "last", "sha256")


def differences(descriptions: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Return the dotted path of each setting that differs, with its value in each description.

    Components of different classes differ only in their `type`. A function or a large array counts
    as one value. A component whose code was edited has a path that ends in `CODE`, and those paths
    come last.

    >>> differences([{"env": {"type": "Pool", "dim": dim}, "rounds": 9} for dim in (2, 3)])
    {'env.dim': [2, 3]}
    """
    # Formats 1 and 2 listed an environment's small arrays, where format 3 has their digests.
    alike = [{**x, "env": without_data(x["env"])} if "env" in x else x for x in descriptions]
    found = sorted(_differences("", alike), key=lambda pair: pair[0].endswith(CODE))
    return {path.removeprefix("."): values for path, values in found}


def difference_in_words(path: str, was: Any, now: Any) -> str | None:
    """Word one of `differences`, unless it is between functions that may well be the same."""
    if is_code(now):
        return None if _may_be_same_code(was, now) else f"{path} was another {next(iter(now))}"
    if isinstance(now, dict) and "sha256" in now:
        return f"{path} held other data"
    return f"{path} was {was!r:.80}, not {now!r:.80}"


def compare_code(first: Any, second: Any) -> Literal["same", "edited", "unknown"]:
    """Say whether two descriptions of an algorithm, an environment or arrivals share their code."""
    codes = [part.get(CODE) for part in (first, second)]
    if not any(codes):
        return "unknown" if _names_users_code(first) else "same"
    if not all(codes) or codes[0]["libraries"] != codes[1]["libraries"]:
        return "unknown"
    if _fields_in(first) != _fields_in(second):  # a new field is a new argument of the program
        return "unknown"
    ours, theirs = (code["digests"] for code in codes)
    pairs = [(ours[name], theirs[name]) for name in ours.keys() & theirs.keys()]
    if any(one and other and one != other for one, other in pairs):
        return "edited"
    return "same" if all(one and other for one, other in pairs) else "unknown"


def _may_be_same_code(stored: Any, now: dict[str, Any]) -> bool:
    """Compare two functions only roughly. Their digests or a replay settle the rest."""
    if isinstance(stored, str):  # release 1 stored the text of an object
        return True
    if not is_code(stored):
        return False
    ends = {"first", "last"} & stored.keys() & now.keys()  # their last bits depend on jax
    return all(math.isclose(stored[end], now[end], rel_tol=1e-6) for end in ends)


def _differences(path: str, values: list[Any]) -> Iterator[tuple[str, list[Any]]]:
    if all(value == values[0] for value in values):
        return
    if all(isinstance(x, Mapping) and not is_code(x) and "sha256" not in x for x in values):
        yield from _different_fields(path, values)
    elif all(_is_list_of_parts(x) and len(x) == len(values[0]) for x in values):
        for index, items in enumerate(zip(*values, strict=True)):
            yield from _differences(f"{path}[{index}]", list(items))
    else:
        values = [{k: x[k] for k in _KEYS_OF_CODE if k in x} if is_code(x) else x for x in values]
        # NaN equals itself only as text.
        if any(x != values[0] and json.dumps(x) != json.dumps(values[0]) for x in values):
            yield path, values


def _different_fields(path: str, parts: list[Any]) -> Iterator[tuple[str, list[Any]]]:
    types = [part.get("type", ABSENT) for part in parts]
    if len(set(map(str, types)) - {ABSENT}) > 1:
        yield f"{path}.type", types
        return
    for name in dict.fromkeys(name for part in parts for name in part):
        values = [part.get(name, _UNLISTED.get(name, ABSENT)) for part in parts]
        if name != CODE:
            yield from _differences(f"{path}.{name}", values)
        elif any(compare_code(parts[0], part) == "edited" for part in parts):
            yield f"{path}.{name}", values


def _is_list_of_parts(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _fields_in(described: Any) -> list[Any]:
    if not isinstance(described, dict) or "type" not in described:
        return []
    return [(name, _fields_in(part)) for name, part in described.items()]


def _names_users_code(described: Any) -> bool:
    if not isinstance(described, dict):
        return isinstance(described, list) and any(map(_names_users_code, described))
    kind = described.get("type")
    is_users = is_code(described) or (kind and all(cls.__name__ != kind for cls in BUILT_IN))
    return is_users or any(map(_names_users_code, described.values()))
