"""Built-in components as data from which they can be built again, with no stored code.

A description only has to show that two settings differ. A blueprint keeps every value whole: it is
JSON, with its arrays kept aside by name.
"""

from typing import Any

import jax
import numpy as np

from fedjax_bandits.components import BUILT_IN, REGISTERED, is_component, settings_in
from fedjax_bandits.storage.progress import Arrays


def blueprint(value: Any, arrays: Arrays) -> Any:
    """Return the blueprint of built-in settings, and add their arrays to `arrays`."""
    if is_component(value):
        return {"class": _name(type(value)), "dict": blueprint(settings_in(value), arrays)["dict"]}
    if isinstance(value, dict):
        return {"dict": {key: blueprint(item, arrays) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        items = [blueprint(item, arrays) for item in value]
        return items if isinstance(value, tuple) else {"list": items}
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        arrays[name := f"setting {len(arrays)}"] = np.asarray(value)
        return {"array": name}
    return value


def built(plan: Any, arrays: Arrays) -> Any:
    """Undo `blueprint`. Each class checks its settings, and gives any new one its default."""
    if isinstance(plan, list):
        return tuple(built(item, arrays) for item in plan)
    if not isinstance(plan, dict):
        return plan
    if "array" in plan:
        return arrays[plan["array"]][()]
    if "list" in plan:
        return list(built(plan["list"], arrays))
    settings = {key: built(item, arrays) for key, item in plan["dict"].items()}
    if "class" not in plan:
        return settings
    classes = {_name(cls): cls for cls in BUILT_IN & REGISTERED}
    if plan["class"] not in classes:
        raise ValueError(f"this release has no class {plan['class']}")
    return classes[plan["class"]](**settings)


def _name(cls: type) -> str:
    """Name a class with its layer, such as `links.Recorded`, so that its file may be renamed."""
    layer = cls.__module__.removeprefix("fedjax_bandits.").partition(".")[0]
    return f"{layer}.{cls.__name__}"
