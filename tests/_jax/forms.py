"""Choose between the forms that `on_cpu` picks, whatever machine the tests run on."""

import contextlib
from unittest import mock

import jax

from fedjax_bandits._jax import linalg


@contextlib.contextmanager
def forms_for(platform):
    """Trace the forms of "cpu" or "gpu", in every thread. They still run on the default device.

    JAX's caches do not know of the choice, so they are emptied on the way in and on the way out.
    """
    jax.clear_caches()
    try:
        with mock.patch.object(linalg, "_platform", return_value=platform):
            yield
    finally:
        jax.clear_caches()
