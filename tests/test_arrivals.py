import jax
import numpy as np
import pytest

from fedjax_bandits import arrivals


@pytest.mark.parametrize(
    ("process", "rates"),
    [
        (arrivals.Uniform(3), [1 / 3] * 3),
        (arrivals.Weighted([6, 0, 2]), [0.75, 0, 0.25]),
        (arrivals.Everyone(3), [1] * 3),
        (arrivals.Subset(5, size=2), [0.4] * 5),
        (arrivals.Subset(4, probability=0.3), [0.3] * 4),
    ],
)
def test_each_agent_acts_at_its_rate_and_once_a_round(process, rates):
    ids = np.asarray(jax.jit(jax.vmap(process.draw, (None, 0)))(jax.random.key(0), np.arange(5000)))
    turns = (ids[..., None] == np.arange(process.agents)).sum(axis=1)
    assert ids.shape == (5000, process.width)
    assert turns.max() == 1
    np.testing.assert_allclose(turns.mean(axis=0), rates, atol=0.025)
