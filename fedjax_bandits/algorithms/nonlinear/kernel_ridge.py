"""Kernel ridge regression that grows by one pull, or by many, at a time.

With the pulls' kernel matrix G, a model holds the lower triangular R with R' R = (G + ridge I)^-1.
New pulls only add rows to R. Its arrays have room for all the pulls of a run, so a CPU cuts them
into square tiles, and skips those that are still empty.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from fedjax_bandits._jax import control
from fedjax_bandits._jax.branching import any_run
from fedjax_bandits._jax.linalg import matmul, on_cpu
from fedjax_bandits._jax.stacks import stack, take, zeros_like

Kernel = Callable[[Any, Any], Float[Array, ""]]  # of two points, each any pytree
Carry = TypeVar("Carry")

_SHORTEST_TILE, _LONGEST_TILE = 16, 128
_MOST_AT_ONCE = 64  # pulls that are added together


class KernelModel(NamedTuple):
    """`factor` and `weights` are zero past `count`."""

    points: Any  # stacked
    factor: Float[Array, "capacity capacity"]  # R
    weights: Float[Array, " capacity"]  # R y
    count: Int[Array, ""]
    trace: Float[Array, ""]  # of G, for the rounding check


class Prediction(NamedTuple):
    mean: Float[Array, " points"]  # k(x)' (G + ridge I)^-1 y
    variance: Float[Array, " points"]  # k(x, x) - k(x)' (G + ridge I)^-1 k(x)
    whitened: Float[Array, "points capacity"]  # R k(x)


def empty_model(point: Any, pulls: int) -> KernelModel:
    """Return a model with room for so many `pulls`, at points with the shapes of this one."""
    tile = _tile_for(pulls)
    capacity = -(-(pulls + min(tile, _MOST_AT_ONCE)) // tile) * tile  # a last block may overhang
    points, factor = stack(zeros_like(point), capacity), jnp.zeros((capacity, capacity))
    return KernelModel(points, factor, jnp.zeros(capacity), jnp.int32(0), jnp.zeros(()))


def emptied(model: KernelModel) -> KernelModel:
    """Forget all pulls. The points need no clearing, which saves most of the time."""
    return zeros_like(model)._replace(points=model.points)


def predict(model: KernelModel, kernel: Kernel, points: Any) -> Prediction:
    """Return the model's mean and variance at some stacked points."""
    prior, tile = jax.vmap(kernel)(points, points), _tile_of(model)

    def fill(first: Array, similarities: Array) -> Array:
        found = _matrix(kernel, points, _rows(model.points, first, tile))
        found = jnp.where(first + jnp.arange(tile) < model.count, found, 0)
        return lax.dynamic_update_slice_in_dim(similarities, found, first, axis=1)

    nothing = jnp.zeros((len(prior), len(model.weights)))
    whitened = _product(_over_tiles(model, fill, nothing), model, transposed=True)
    variance = jnp.maximum(prior - jnp.sum(whitened**2, axis=1), 0)
    return Prediction(matmul(whitened, model.weights), variance, whitened)


def add_block(
    model: KernelModel, kernel: Kernel, ridge: ArrayLike, points: Any, rewards: Array, count: Array
) -> tuple[KernelModel, Prediction]:
    """Add the first `count` of a few pulls. Also return what the model predicted for them."""
    before, identity = predict(model, kernel, points), jnp.eye(len(rewards))
    real = jnp.arange(len(rewards)) < count
    whitened = jnp.where(real[:, None], before.whitened, 0)
    gram = jnp.where(real[:, None] & real, _matrix(kernel, points, points), 0)
    schur = gram - matmul(whitened, whitened.T) + ridge * identity
    rows = -_product(whitened, model, transposed=False)
    rows = lax.dynamic_update_slice_in_dim(rows, identity * real, model.count, axis=1)
    sides = jnp.column_stack([rows, jnp.where(real, rewards - before.mean, 0)])
    lower = lax.linalg.cholesky(schur, symmetrize_input=False)
    solved = jax.scipy.linalg.solve_triangular(lower, sides, lower=True)

    def write(old: Array, new: Array) -> Array:
        return lax.dynamic_update_slice_in_dim(old, new, model.count, axis=0)

    written = jax.tree.map(write, model[:3], (points, solved[:, :-1], solved[:, -1]))
    added = jnp.sum(real, dtype=jnp.int32)
    return KernelModel(*written, model.count + added, model.trace + jnp.trace(gram)), before  # type: ignore[call-arg]


def add_marked(
    model: KernelModel,
    kernel: Kernel,
    ridge: ArrayLike,
    points: Any,
    rewards: Float[Array, " pulls"],
    marked: Bool[Array, " pulls"],
) -> KernelModel:
    """Add the pulls that are `marked`, a block at a time."""
    size, total = min(_tile_for(len(marked)), _MOST_AT_ONCE), jnp.sum(marked, dtype=jnp.int32)
    order = jnp.pad(jnp.argsort(~marked), (0, size))

    def add(first: Array, model: KernelModel) -> KernelModel:
        block = take((points, rewards), _rows(order, first, size))
        return add_block(model, kernel, ridge, *block, total - first)[0]

    return _in_steps(jnp.int32(0), total, size, add, model)


def _product(rows: Array, model: KernelModel, transposed: bool) -> Array:
    """Return `rows` times R, or times R' if it is `transposed`."""
    tile = _tile_of(model)
    if tile == len(model.factor):
        return matmul(rows, model.factor.T if transposed else model.factor)

    def fill(column: Array, product: Array) -> Array:
        def add(term: Array, total: Array) -> Array:
            corner = (column, term) if transposed else (term, column)
            part = lax.dynamic_slice(model.factor, corner, (tile, tile))
            return total + matmul(_rows(rows, term, tile, axis=1), part.T if transposed else part)

        terms = (jnp.int32(0), column + 1) if transposed else (column, model.count)
        total = _in_steps(*terms, tile, add, jnp.zeros((len(rows), tile)))
        return lax.dynamic_update_slice_in_dim(product, total, column, axis=1)

    return _over_tiles(model, fill, jnp.zeros_like(rows))


def _over_tiles(model: KernelModel, step: Callable[[Array, Carry], Carry], start: Carry) -> Carry:
    if (tile := _tile_of(model)) == len(model.factor):
        return step(jnp.int32(0), start)
    return _in_steps(jnp.int32(0), model.count, tile, step, start)


def _in_steps(
    first: Array, stop: Array, stride: int, step: Callable[[Array, Carry], Carry], start: Carry
) -> Carry:
    """Loop over a range. Under `vmap` all go as far as the furthest, so slices stay slices."""

    def advance(carry: tuple[Array, Carry]) -> tuple[Array, Carry]:
        return carry[0] + stride, step(*carry)

    return control.while_loop(lambda carry: any_run(carry[0] < stop), advance, (first, start))[1]


def _matrix(kernel: Kernel, left: Any, right: Any) -> Array:
    return jax.vmap(jax.vmap(kernel, (None, 0)), (0, None))(left, right)


def _rows(tree: Any, first: Array, count: int, axis: int = 0) -> Any:
    return jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, first, count, axis), tree)


def _tile_for(pulls: int) -> int:
    """Return a power of two near an eighth of the pulls."""
    return min(max(2 ** (pulls // 16).bit_length(), _SHORTEST_TILE), _LONGEST_TILE)


def _tile_of(model: KernelModel) -> int:
    """An accelerator takes the whole matrix, since it would wait for the host after each tile."""
    capacity = len(model.factor)
    return math.gcd(capacity, _tile_for(capacity)) if on_cpu() else capacity
