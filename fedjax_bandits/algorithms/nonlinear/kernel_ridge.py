"""Kernel ridge regression that grows by one pull, or by many, at a time.

With the pulls' kernel matrix G, a model holds the lower triangular R with R' R = (G + ridge I)^-1.
New pulls only add rows to R. It has room for all the pulls of a run, so it is stored as a few bands
of rows, each cut off at the diagonal, and a CPU skips the bands that are still empty.
"""

import functools
import itertools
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
from fedjax_bandits.interfaces.messages import only_where

Kernel = Callable[[Any, Any], Float[Array, ""]]  # of two points, each any pytree
Tree = TypeVar("Tree")

_MOST_BANDS, _ROWS = 8, 32  # more bands skip more zeros, but take longer to compile
_SHORT_STARTS = (8, 24, 96, 384, 1536)
_MOST_AT_ONCE = 32  # pulls that are added together


class Band(NamedTuple):
    """The rows of some consecutive pulls. `factor` and `weights` are zero where there is none."""

    points: Any  # stacked
    factor: Float[Array, "rows end"]  # of R
    weights: Float[Array, " rows"]  # of R y

    @property
    def start(self) -> int:
        return self.end - len(self.factor)

    @property
    def end(self) -> int:
        return self.factor.shape[1]


class KernelModel(NamedTuple):
    bands: tuple[Band, ...]
    pulls: Int[Array, ""]
    trace: Float[Array, ""]  # of G, for the rounding check; NaN if a pull could not be added


class Prediction(NamedTuple):
    mean: Float[Array, " points"]  # k(x)' (G + ridge I)^-1 y
    variance: Float[Array, " points"]  # k(x, x) - k(x)' (G + ridge I)^-1 k(x)
    whitened: Float[Array, "points capacity"]  # R k(x)


def empty_model(point: Any, capacity: int, *, seldom_full: bool = False) -> KernelModel:
    """Return a model with room for so many pulls, at points with the shapes of this one.

    The bands have equal heights, or begin short if the model is `seldom_full`.
    """
    height = _ROWS * max(2, -(-capacity // (_MOST_BANDS * _ROWS)))
    starts: Any = range(0, capacity, height)
    if seldom_full:
        starts = [0, *(start for start in _SHORT_STARTS if start < capacity)]

    def band(start: int, end: int) -> Band:
        return stack(Band(zeros_like(point), jnp.zeros(end), jnp.zeros(())), end - start)

    bands = itertools.starmap(band, itertools.pairwise([*starts, capacity]))
    return KernelModel(tuple(bands), jnp.int32(0), jnp.zeros(()))


def emptied(model: KernelModel) -> KernelModel:
    """Forget all pulls. The points need no clearing, which saves most of the time."""
    bands = tuple(zeros_like(band)._replace(points=band.points) for band in model.bands)
    return KernelModel(bands, jnp.int32(0), 0 * model.trace)  # a failure stays


def predict(model: KernelModel, kernel: Kernel, points: Any) -> Prediction:
    """Return the model's mean and variance at some stacked points."""

    def through(band: Band, earlier: list[Array]) -> tuple[Array, ...]:
        is_filled = jnp.arange(band.start, band.end) < model.pulls
        own = jnp.where(is_filled, _matrix(kernel, points, band.points), 0)
        whitened = matmul(jnp.hstack([*earlier, own]), band.factor.T)
        return own, whitened, matmul(whitened, band.weights), jnp.sum(whitened**2, axis=1)

    parts: list[tuple[Array, ...]] = []
    for band in model.bands:
        parts.append(_unless_empty(model, through, band, [part[0] for part in parts]))
    _, whitened, means, explained = zip(*parts, strict=True)
    variance = jnp.maximum(jax.vmap(kernel)(points, points) - sum(explained), 0)
    return Prediction(jnp.asarray(sum(means)), variance, jnp.hstack(whitened))


def add_block(
    model: KernelModel,
    kernel: Kernel,
    ridge: ArrayLike,
    points: Any,
    predicted: Prediction,
    rewards: Float[Array, " points"],
    count: Int[Array, ""],
) -> KernelModel:
    """Add the first `count` of a few pulls, given what the model `predicted` for them."""
    identity, real = jnp.eye(len(rewards)), jnp.arange(len(rewards)) < count
    whitened, surprises = only_where(real, (predicted.whitened, rewards - predicted.mean))
    gram = jnp.where(real[:, None] & real, _matrix(kernel, points, points), 0)

    def times(band: Band) -> Array:
        return matmul(whitened[:, band.start : band.end], band.factor)

    # With L L' the covariance that is left among the new pulls, R gains the rows L^-1 [-z' R, I].
    lower = jnp.linalg.cholesky(gram - matmul(whitened, whitened.T) + ridge * identity)
    inverse = jax.scipy.linalg.solve_triangular(lower, identity, lower=True)
    capacity = model.bands[-1].end
    rows = jnp.arange(capacity) == model.pulls + jnp.arange(len(rewards))[:, None]
    for band in model.bands:
        rows -= jnp.pad(_unless_empty(model, times, band), ((0, 0), (0, capacity - band.end)))
    rows, weights = matmul(inverse, rows), matmul(inverse, surprises)

    # Every write waits for this count, and so for all reads. Otherwise XLA would copy the model.
    is_sound = jnp.isfinite(weights).all()
    count = jnp.sum(real & is_sound, dtype=jnp.int32)

    def grown(band: Band) -> Band:
        write = functools.partial(_written, model.pulls - band.start, count)
        return jax.tree.map(write, band, Band(points, rows[:, : band.end], weights))

    trace = jnp.where(is_sound, model.trace + jnp.trace(gram), jnp.nan)
    return KernelModel(tuple(map(grown, model.bands)), model.pulls + count, trace)


def add_marked(
    model: KernelModel,
    kernel: Kernel,
    ridge: ArrayLike,
    points: Any,
    rewards: Float[Array, " pulls"],
    marked: Bool[Array, " pulls"],
) -> KernelModel:
    """Add the pulls that are `marked`, a block at a time."""
    size, total = min(len(marked), _MOST_AT_ONCE), jnp.sum(marked, dtype=jnp.int32)
    order = jnp.pad(jnp.argsort(~marked), (0, size))

    def add(carry: tuple[Array, KernelModel]) -> tuple[Array, KernelModel]:
        done, model = carry
        new, paid = take((points, rewards), lax.dynamic_slice_in_dim(order, done, size))
        predicted = predict(model, kernel, new)
        return done + size, add_block(model, kernel, ridge, new, predicted, paid, total - done)

    # Under `vmap` all loop together, since a loop that ends unevenly would copy the models.
    return control.while_loop(lambda now: any_run(now[0] < total), add, (jnp.int32(0), model))[1]


def _unless_empty(model: KernelModel, compute: Callable[..., Tree], band: Band, *more: Any) -> Tree:
    """An accelerator computes every band, since it would wait for the host at each branch."""
    if not on_cpu() or not band.start:
        return compute(band, *more)
    traced = jax.jit(lambda: compute(band, *more), inline=True)
    nothing = functools.partial(zeros_like, traced.eval_shape())
    return control.cond(any_run(model.pulls > band.start), traced, nothing)


def _written(offset: Array, count: Array, old: Array, new: Array) -> Array:
    """Put the first `count` rows of `new` at `offset` in `old`. Rows outside it are dropped."""
    size = min(len(old), len(new))
    first = jnp.clip(offset, 0, len(old) - size)
    sources = first - offset + jnp.arange(size)
    rows = take(new, jnp.clip(sources, 0, len(new) - 1))
    kept = lax.dynamic_slice_in_dim(old, first, size)
    merged = jax.vmap(jnp.where)((sources >= 0) & (sources < count), rows, kept)
    return lax.dynamic_update_slice_in_dim(old, merged, first, axis=0)


def _matrix(kernel: Kernel, left: Any, right: Any) -> Array:
    return jax.vmap(jax.vmap(kernel, (None, 0)), (0, None))(left, right)
