"""Functions that compute differently have different digests, and equal ones the same."""

import functools
import operator
import subprocess
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from fedjax_bandits.fingerprints import digests_of


class Table:
    def __init__(self, n):
        self.n = n

    def __call__(self, x):
        return self.n

    def look_up(self, x):
        return self.n


class Slotted:
    __slots__ = ("n",)

    def __init__(self, n):
        self.n = n

    def __call__(self, x):
        return self.n


def closing_over(value):
    return lambda x: value


def defined(source, **names):
    exec(source, names)
    return names["f"]


def appending(n):
    arms = [n]
    return lambda x: jnp.append(jnp.array(arms), x)[0]


def filling_another(n):
    settings = {"arm": n}

    def arm(x):
        found = {}
        found["arm"] = settings["arm"]
        return found["arm"]

    return arm


def repeating(n):
    low, high = optax.constant_schedule(0), optax.constant_schedule(1)
    return optax.join_schedules([low, high, (low, high)[n]], [10, 20])


MAKERS = {
    "optax": optax.constant_schedule,
    "optax, deep": lambda n: optax.warmup_cosine_decay_schedule(0, 1, 5, 20, exponent=n + 1),
    "optax, boundaries": lambda n: optax.piecewise_constant_schedule(1, {10 + n: 0.5}),
    "a part used twice": repeating,
    "closure": closing_over,
    "large array": lambda n: closing_over(np.eye(100, k=99) * n),
    "key": lambda n: closing_over(jax.random.key(n)),
    "namespace": lambda n: closing_over(types.SimpleNamespace(n=n)),
    "set": lambda n: closing_over({"a", "b", "cd"[n]}),
    "default": lambda n: lambda x, n=n: n,
    "keyword default": lambda n: lambda x, *, n=n: n,
    "constant": lambda n: defined(f"f = lambda x: {n}"),
    "operator": lambda n: defined(f"f = lambda x: x {'+-'[n]} 1"),
    "attribute": lambda n: defined(f"f = lambda x: x.{('min', 'max')[n]}()"),
    "global": lambda n: defined("f = lambda x: N", N=n),
    "helper": lambda n: defined("g = lambda: N\nf = lambda x: g()", N=n),
    "recursive": lambda n: defined("f = lambda x: f(x - 1) if x else N", N=n),
    "partial": lambda n: functools.partial(operator.add, n),
    "jitted": lambda n: jax.jit(closing_over(n)),
    "mapped": lambda n: jax.vmap(closing_over(n)),
    "vectorised": lambda n: jnp.vectorize(closing_over(n)),
    "custom derivative": lambda n: jax.custom_jvp(closing_over(n)),
    "jax": lambda n: (jnp.sin, jnp.cos)[n],
    "jax ufunc": lambda n: (jnp.add, jnp.multiply)[n],
    "numpy ufunc": lambda n: (np.sin, np.cos)[n],
    "built-in method": lambda n: [n].__getitem__,
    "method of a dict": lambda n: {0: n}.get,
    "method of an array": lambda n: np.array([n]).take,
    "object": Table,
    "method": lambda n: Table(n).look_up,
    "slots": Slotted,
    "jnp.append": appending,
    "another dict is filled": filling_another,
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_function_is_known_by_all_that_it_depends_on(make):
    assert digests_of(make(0)) == digests_of(make(0))
    assert digests_of(make(0)) != digests_of(make(1))


@pytest.mark.parametrize(
    "line",
    ["calls.append(x)", "seen[x] = 1", "seen['n'] += 1", "seen['all'].append(x)", "count += 1"],
)
def test_what_a_function_writes_to_is_no_setting(line):
    source = f"def f(x):\n global count\n {line}"
    function = defined(source, calls=[], seen={"n": 0, "all": []}, count=0)
    before = digests_of(function)
    function(3)
    assert digests_of(function) == before


def digests():
    return repr([digests_of(make(0)) for make in MAKERS.values()])


def test_digests_hold_in_another_process():
    script = "from tests.test_fingerprints import digests; print(digests())"
    root = __file__.rpartition("tests")[0]
    found = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=root)
    assert found.strip() == digests()
