"""A NumPy integer means what the `int` does, however few bits it has."""

import inspect

import jax
import numpy as np
import pytest

import fedjax_bandits as fb

PARTS = [getattr(module, name) for module in (fb, fb.envs) for name in module.__all__]
SIZES = {"agents": 120, "dim": 4, "arms": 50, "rounds": 127, "gram_samples": 100}
KINDS = [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64]


def settings(part):
    # A NumPy integer equals its `int`, but prints differently.
    return repr(jax.tree.flatten(part))


@pytest.mark.parametrize("part", [part for part in PARTS if hasattr(part, "paper")])
def test_every_preset(part):
    sizes = {name: SIZES[name] for name in inspect.signature(part.paper).parameters & SIZES.keys()}
    for kind in KINDS:
        narrow = {name: kind(size) for name, size in sizes.items()}
        assert settings(part.paper(**narrow)) == settings(part.paper(**sizes))


def test_a_product_of_sizes_past_32_bits():
    sizes = {"agents": 1000, "dim": 4, "arms": 50, "rounds": 100_000}
    preset = fb.DisBELUCB.paper(**{name: np.int32(size) for name, size in sizes.items()})
    assert preset.beta == pytest.approx(41.26, abs=0.005)


@pytest.mark.parametrize("kind", KINDS)
def test_static_sizes_are_ints_from_the_start(kind):
    @fb.component
    class Grid:
        shape: tuple[int, int] = fb.static()
        depth: int = fb.static(kind(100))

        def __post_init__(self):
            assert self.shape[0] * self.shape[1] * self.depth == 10**6

    assert settings(Grid((kind(100), kind(100)))) == settings(Grid((100, 100), 100))
    assert settings(fb.envs.Pool(kind(4), arms=kind(100))) == settings(fb.envs.Pool(4, 100))
    assert fb.arrivals.Everyone(kind(100)).most_pulls(2**30) == 100 * 2**30
