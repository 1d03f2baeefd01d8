import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fedjax_bandits._jax import branching

DUE = np.random.default_rng(0).random((3, 100)) < 0.6


@pytest.mark.parametrize("on_cpu", [True, False], ids=["one at a time", "in groups"])
def test_nested_maps_renew_only_the_due_rows(monkeypatch, on_cpu):
    monkeypatch.setattr(branching, "on_cpu", lambda: on_cpu)

    def run(due, row, outer, inner):
        def step(value, calls, outer, inner):
            return value + 1000 * outer + inner, calls + 1

        return branching.when_row(due, step, jnp.ones(2, int), row, jnp.int32(0), outer, inner)

    outer, inner = np.arange(3), np.arange(100)
    mapped = jax.vmap(jax.vmap(run, (0, 0, None, 0)), (0, None, 0, None))
    rows, calls = jax.jit(mapped)(DUE, inner % 2, outer, inner)
    added = DUE * (1000 * outer[:, None] + inner)
    np.testing.assert_array_equal(rows, 1 + added[..., None] * np.eye(2)[inner % 2])
    np.testing.assert_array_equal(calls, DUE)


def test_only_due_runs_pay(monkeypatch):
    monkeypatch.setattr(branching, "on_cpu", lambda: True)
    served = []

    def step(value):
        jax.debug.callback(lambda value: served.append(int(value)), value)
        return value

    jax.vmap(lambda value: branching.when(value % 40 == 7, step, value))(jnp.arange(100))
    jax.effects_barrier()
    assert sorted(served) == [7, 47, 87]
