"""The names of the exported algorithms, without the interfaces and the wrapper."""

import fedjax_bandits as fb

NAMES = [
    name
    for name in fb.__all__
    if name[0].isupper()
    and issubclass(getattr(fb, name), fb.Algorithm)
    and name not in ("Algorithm", "Federated", "Networked")
]
