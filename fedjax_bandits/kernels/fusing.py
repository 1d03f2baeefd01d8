"""Compiling a whole loop as one function on a CPU.

XLA calls each operation of a loop on its own, which costs more than the arithmetic of a small
round. It joins them only in the tiniest loops, but jax 0.10 joins any call that is marked for it.
That needs the compiler options below, so only programs that we compile ourselves may ask.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.extend
import numpy as np

Tree = TypeVar("Tree")

SUPPORTED = jax.__version_info__ < (0, 11)
# The older code generator compiles twice as fast, and is the one that joins a loop.
QUICK_OPTIONS: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False}
FUSING_OPTIONS: dict[str, Any] = QUICK_OPTIONS | {
    "xla_cpu_experimental_ynn_fusion_type": "",  # a library call cannot be joined
    "xla_cpu_multi_thread_eigen": False,
}

_NEEDS_THE_RUNTIME = {"sort", "top_k", "approx_top_k", "fft", "conv_general_dilated"}
_PLAIN = {"jit", "custom_jvp_call", "custom_vmap_call", "optimization_barrier", "threefry2x32"}
_PLAIN |= {f"random_{name}" for name in ("bits", "fold_in", "seed", "split", "unwrap", "wrap")}

_allowed = contextvars.ContextVar("fusing", default=False)


@contextlib.contextmanager
def fusing(allowed: bool) -> Iterator[None]:
    """Let `fused` take effect, while tracing a program that is compiled with `FUSING_OPTIONS`."""
    token = _allowed.set(allowed)
    try:
        yield
    finally:
        _allowed.reset(token)


def fused(compute: Callable[..., Tree], *carry: Any) -> Tree:
    """Return `compute(*carry)`, compiled as one function if that is allowed and can be done.

    `carry` is for the start of a loop, which is then updated in place. Close over the rest.
    """
    if not _allowed.get():
        return compute(*carry)
    from jax.experimental.scheduling_groups import xla_metadata_call

    closed, shapes = jax.make_jaxpr(compute, return_shape=True)(*carry)
    inputs = (closed.consts, jax.tree.leaves(carry))

    def call(constants: list[Any], leaves: list[Any]) -> tuple[list[Any], list[Any]]:
        return jax.core.eval_jaxpr(closed.jaxpr, constants, *leaves), constants

    # XLA aborts if such a function leaves an argument unused. So it returns them all, none may
    # be empty, and barriers keep one from being replaced by a known value, or dropped as unread.
    if _is_arithmetic(closed.jaxpr) and all(map(np.size, jax.tree.leaves(inputs))):
        joined = xla_metadata_call(call, xla_cpu_small_call="true", inlineable="false")
        outputs = jax.lax.optimization_barrier(joined(*jax.lax.optimization_barrier(inputs)))
    else:
        outputs = call(*inputs)
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs[0])


def _is_arithmetic(jaxpr: Any) -> bool:
    def is_plain(name: str) -> bool:
        in_lax = hasattr(jax.lax, f"{name.replace('-', '_')}_p")
        return name in _PLAIN or (in_lax and name not in _NEEDS_THE_RUNTIME)

    own = all(is_plain(step.primitive.name) for step in jaxpr.eqns)
    return own and all(map(_is_arithmetic, jax.extend.core.subjaxprs(jaxpr)))
