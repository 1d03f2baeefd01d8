import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

from fedjax_bandits.kernels import geometric_median


def test_it_is_the_fermat_point_of_a_triangle():
    """From there the three corners lie 120 degrees apart."""
    corners = jnp.array([[-1.0, 0.0], [1.0, 0.0], [0.0, 5.0]])
    assert geometric_median(corners).tolist() == pytest.approx([0, 3**-0.5], abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_it_minimises_the_summed_distances_to_matrices(seed):
    points = np.random.default_rng(seed).normal(size=(9, 2, 3))

    def distances(centre):
        return np.linalg.norm(points.reshape(9, -1) - centre, axis=1).sum()

    best = scipy.optimize.minimize(distances, np.zeros(6)).x
    np.testing.assert_allclose(geometric_median(jnp.asarray(points)), best.reshape(2, 3), atol=1e-4)


def test_a_minority_cannot_drag_it_away():
    honest = np.random.default_rng(0).uniform(-1, 1, (7, 2))
    points = jnp.asarray(np.vstack([honest, np.full((3, 2), 1e4)]))
    assert jnp.abs(geometric_median(points)).max() < 1.5


def test_equal_points_are_their_own_median():
    assert geometric_median(jnp.full((4, 2), 3.0)).tolist() == [3, 3]
