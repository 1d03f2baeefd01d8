import collections

import jax
import numpy as np
import pytest
from scipy import stats

from fedjax_bandits.envs import PartlyShared


@pytest.fixture(scope="module")
def drawn():
    env, pulls = PartlyShared(dim=5, arms=3, shared_dim=2, items=5), np.arange(6000)

    @jax.jit
    def draw(key):
        instance = env.init(key, 6)
        return instance, jax.vmap(env.draw, (None, None, 0, 0))(instance, key, pulls, pulls % 6)

    return jax.device_get(draw(jax.random.key(0)))


def test_agents_share_the_first_part_of_theta_only(drawn):
    _, draws = drawn
    pairs = [(draws.features[i::6].reshape(-1, 5), draws.means[i::6].ravel()) for i in range(6)]
    thetas = np.array([np.linalg.lstsq(*pair)[0] for pair in pairs])
    shared, personal = np.split(thetas, [2], axis=1)
    assert np.ptp(shared, axis=0).max() < 1e-3 < 0.1 < np.ptp(personal, axis=0).min()
    for part in (shared, personal):
        np.testing.assert_allclose(np.linalg.norm(part, axis=1), 1, atol=1e-3)
        assert (part.sum(axis=1) >= 0).all()
    assert np.std(draws.rewards - draws.means) == pytest.approx(0.1, rel=0.03)


def test_every_ordered_choice_of_distinct_items_is_equally_likely(drawn):
    instance, draws = drawn
    offered = np.argmax(draws.features @ instance.items.T, axis=-1)
    counts = collections.Counter(map(tuple, offered))
    assert all(len(set(items)) == 3 for items in counts)
    assert len(counts) == 5 * 4 * 3
    assert stats.chisquare(list(counts.values())).pvalue > 0.001


@pytest.mark.parametrize(
    ("name", "value"), [("shared_dim", 4), ("shared_dim", 0), ("arms", 1001), ("noise_std", -1)]
)
def test_bad_settings(name, value):
    with pytest.raises(ValueError, match=name):
        PartlyShared(**{"dim": 4, "arms": 3, "shared_dim": 2, name: value})
