"""The dtype that a run computes in, whatever the caller's JAX is set to."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from fedjax_bandits import validation
from fedjax_bandits._jax.retracing import is_staging
from fedjax_bandits._jax.x64 import call_with_x64

Tree = TypeVar("Tree")


def dtype_name(dtype: Any) -> str:
    if dtype is None:
        device = jax.config.jax_default_device  # type: ignore[attr-defined]
        platform = getattr(device, "platform", device) or jax.default_backend()
        return "float32" if platform == "tpu" else "float64"
    name = getattr(dtype, "__name__", str(dtype))
    validation.one_of("dtype", name, ("float64", "float32"))
    return name


def accepts_rounding_risk(dtype: Any) -> bool:
    """Tell whether to keep runs with a high rounding risk: only if the user asked for float32."""
    return dtype is not None and dtype_name(dtype) == "float32"


def unshared(tree: Tree) -> Tree:
    """Replace NumPy arrays by new views of them.

    JAX caches an array's conversion regardless of x64, and crashes on one used in both precisions.
    """
    return jax.tree.map(lambda leaf: leaf.view() if isinstance(leaf, np.ndarray) else leaf, tree)


def with_fixed_dtypes(tree: Tree) -> Tree:
    """Copy tracers. One may stand for a Python number, whose dtype would follow the precision."""

    def fixed(leaf: Any) -> Any:
        return jnp.copy(leaf).astype(leaf.dtype) if isinstance(leaf, jax.core.Tracer) else leaf

    return jax.tree.map(fixed, tree)


def computed_in(dtype: str, compute: Callable[[], Tree]) -> Tree:
    """Call `compute` in this precision, and return its arrays in the caller's."""
    x64 = dtype == "float64"
    if x64 == jax.enable_x64.value:
        return compute()
    with jax.enable_x64(x64):
        if is_staging():
            jaxpr, shapes = jax.make_jaxpr(compute, return_shape=True)()
            run = functools.partial(jax.core.eval_jaxpr, jaxpr.jaxpr)
            outputs = call_with_x64(x64, lambda *inputs: run(inputs), *jaxpr.consts)
            result = jax.tree.unflatten(jax.tree.structure(shapes), outputs)
        else:
            result = compute()
    return _narrowed(result)


def _narrowed(tree: Tree) -> Tree:
    def cast(leaf: jax.Array) -> jax.Array:
        dtype = jax.dtypes.canonicalize_dtype(leaf.dtype, allow_extended_dtype=True)
        return leaf if dtype == leaf.dtype else jax.lax.convert_element_type(leaf, dtype)

    return jax.tree.map(cast, tree)
