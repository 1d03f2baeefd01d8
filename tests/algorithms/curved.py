"""Recorded problems with cosine means. All have one shape, so their tests share programs."""

from typing import NamedTuple

import numpy as np

import fedjax_bandits as fb

ROUNDS, AGENTS = 40, 6
SIX = fb.arrivals.Everyone(AGENTS)


class Curved(NamedTuple):
    features: np.ndarray  # [rounds, agents, arms, dim]
    means: np.ndarray
    rewards: np.ndarray  # NaN for a masked arm
    directions: np.ndarray
    phases: np.ndarray

    def env(self, **options):
        features, means, rewards = (x.reshape(-1, *x.shape[2:]) for x in self[:3])
        return fb.envs.Recorded(
            features, np.nan_to_num(rewards), means, ~np.isnan(rewards), **options
        )

    def simulate(self, algorithms, **options):
        return fb.simulate(algorithms, self.env(**options), SIX, rounds=ROUNDS, seeds=1).isel(
            seed=0
        )

    def regret(self, arms):
        """Return the cumulative regret of the arms played, which are `[rounds, agents]`."""
        best = np.max(self.means, axis=-1, where=~np.isnan(self.rewards), initial=-np.inf)
        return (best - np.take_along_axis(self.means, arms[..., None], -1)[..., 0]).sum(1).cumsum()


def curved(seed, masked=0.0):
    """Seed 0 gives the problem of the check values."""
    rng = np.random.default_rng(seed)
    features = rng.uniform(-1, 1, (200, AGENTS, 5, 3))[:ROUNDS] / np.sqrt(3)
    noise = 0.1 * rng.normal(size=(200, AGENTS))[:ROUNDS, :, None]
    rng.integers(AGENTS, size=1200)  # the check values skip these
    drawn = rng.normal(size=(20, 3)), rng.uniform(0, 2 * np.pi, 20)
    features[:3] = features[:3, :, :1]  # with no data, different arms would tie
    means = np.cos(3 * features @ [0.6, -0.8, 0])
    is_masked = (rng.random(means.shape) < masked) & (np.arange(5) != 3)
    return Curved(features, means, np.where(is_masked, np.nan, means + noise), *drawn)


def totals(result):
    """Return the regret, messages and scalars at the end of a result's one run."""
    return [result[name].isel(round=-1).sum().item() for name in ("regret", "messages", "scalars")]
