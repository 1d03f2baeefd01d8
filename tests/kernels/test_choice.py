import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fedjax_bandits import kernels


def shares(scores, available):
    words = jax.random.bits(jax.random.key(0), (6000,), jnp.uint32)
    arms = jax.vmap(kernels.best_arm, (None, None, 0))(
        jnp.array(scores), jnp.array(available), words
    )
    return np.bincount(arms + 1, minlength=len(scores) + 1) / len(words)


def test_near_ties_among_available_arms_are_shared_equally():
    found = shares([-1, -1 - 3e-7, -1.0001, 5, -1], [True, True, True, False, True])
    np.testing.assert_allclose(found, [0, 1 / 3, 1 / 3, 0, 0, 1 / 3], atol=0.025)
    assert not found[[0, 3, 4]].any()


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_bad_score_picks_no_arm_unless_it_is_masked(bad):
    assert shares([1.0, bad], [True, True])[0] == 1
    assert shares([1.0, bad], [True, False])[1] == 1


def test_no_available_arm_picks_none():
    assert shares([1.0, 2.0], [False, False])[0] == 1
