"""The built-in classes."""

import fedjax_bandits as fb
from fedjax_bandits.components import BUILT_IN

# The exported algorithms, without the interfaces and the wrappers.
NAMES = [
    name
    for name in fb.__all__
    if isinstance(getattr(fb, name), type)
    and issubclass(getattr(fb, name), fb.Algorithm)
    and name not in ("Algorithm", "Federated", "Networked", "Peer")
]


def never_edited(cls):
    """Let a test's class be traced once, as a built-in one is, and not again on every call."""
    BUILT_IN.add(cls)
    return cls
