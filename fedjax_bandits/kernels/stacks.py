"""Pytrees whose leaves are stacked along leading axes, such as [agents, models, ...]."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp

Tree = TypeVar("Tree")

# Callers keep indices in range, which spares XLA a clamp and a wrap-around on every access.
_IN_RANGE: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def stack(tree: Tree, *sizes: int) -> Tree:
    """Repeat every leaf along new leading axes."""
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, sizes + jnp.shape(leaf)), tree)


def take(tree: Tree, index: Any) -> Tree:
    """Read `leaf[index]` from every leaf."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf).at[index].get(**_IN_RANGE), tree)


def put(tree: Tree, index: Any, rows: Tree) -> Tree:
    """Set `leaf[index]` in every leaf."""
    return jax.tree.map(lambda leaf, row: leaf.at[index].set(row, **_IN_RANGE), tree, rows)


def put_inside(tree: Tree, index: Any, rows: Tree) -> Tree:
    """As `put`, but rows whose index is past the end are dropped."""
    return jax.tree.map(lambda leaf, row: leaf.at[index].set(row, mode="drop"), tree, rows)


def add(tree: Tree, index: Any, rows: Tree) -> Tree:
    """Add to `leaf[index]` in every leaf."""
    return jax.tree.map(lambda leaf, row: leaf.at[index].add(row, **_IN_RANGE), tree, rows)


def zeros_like(tree: Tree) -> Tree:
    """Clear every leaf."""
    return jax.tree.map(jnp.zeros_like, tree)
