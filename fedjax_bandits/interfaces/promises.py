"""Whether a promise that a class made for speed still holds for its subclass."""

import inspect
from collections.abc import Iterable
from typing import Any

from fedjax_bandits.interfaces.wrapper import layers

_PYTHONS = ("__", "_abc_")  # how the names of Python's own members begin
_INTERFACES = ("fedjax_bandits.interfaces.", "fedjax_bandits.network.")
_BUILT_IN = ("fedjax_bandits.algorithms.", "fedjax_bandits.envs.")


def written_for(part: Any, shortcut: str, *methods: str) -> bool:
    """Tell whether `methods` are still those of the class that defined `shortcut`."""
    return not _replaced(type(part), _definer(type(part), shortcut), methods)


def promise_holds(part: Any, promise: str, *methods: str) -> bool:
    """As `written_for`, but a helper that `methods` may call must not have changed either.

    A wrapper's promise also needs that of the algorithm inside it.
    """
    kinds = map(type, layers(part))
    return all(is_as_written(kind, _definer(kind, promise), *methods) for kind in kinds)


def is_as_written(cls: type, ancestor: type, *methods: str) -> bool:
    """Tell whether `cls` still has the `methods` of `ancestor`, and its helpers.

    A helper is any member that is neither a setting nor part of an interface. The package's own
    classes may override each other's helpers, since the tests also run them without the promise.
    """
    interfaces = [base for base in cls.__mro__ if base.__module__.startswith(_INTERFACES)]
    known = set(getattr(cls, "__dataclass_fields__", ())).union(*map(vars, interfaces))
    helpers = [
        name for name in dir(ancestor) if name not in known and not name.startswith(_PYTHONS)
    ]
    replacers = (_definer(cls, name) for name in _replaced(cls, ancestor, helpers))
    by_user = any(not replacer.__module__.startswith(_BUILT_IN) for replacer in replacers)
    return not by_user and not _replaced(cls, ancestor, methods)


def _definer(cls: type, name: str) -> type:
    return next(base for base in cls.__mro__ if name in vars(base))


def _replaced(cls: type, ancestor: type, names: Iterable[str]) -> list[str]:
    def member(owner: type, name: str) -> Any:
        return inspect.getattr_static(owner, name, None)

    return [name for name in names if member(cls, name) is not member(ancestor, name)]
