"""The version, as a literal, so that a bare checkout knows it too."""

import functools
import importlib.metadata
import platform

__version__ = "2.0.0"


@functools.cache
def installed_versions() -> dict[str, str]:
    """Return the versions of Python and of the libraries that decide a result."""
    packages = ("jax", "jaxlib", "numpy", "optax", "xarray")
    installed = {name: importlib.metadata.version(name) for name in packages}
    return installed | {"fedjax-bandits": __version__, "python": platform.python_version()}
