"""A problem on which ExpPol beats the G-optimal design, as Amani et al. (2023) say it should.

A G-optimal design sees one decision set at a time. So it cannot know that some of the set's arms
are in every set, and that the others are rare. ExpPol learns that from a sample of sets.
"""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

import fedjax_bandits as fb
from fedjax_bandits import kernels
from fedjax_bandits._jax import random
from fedjax_bandits._jax.linalg import inner
from fedjax_bandits.components import declare_built_in
from fedjax_bandits.envs.pool import PoolEnvironment, PoolInstance
from fedjax_bandits.reproductions.panels import legend_below, new_panels
from fedjax_bandits.reproductions.reproduction import Outputs, Reproduction, Simulate

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame
    from xarray import Dataset

_AGENTS, _DIM = 50, 16
_DIMS = (4, 8, 16, 32)
_GAPS = (0.05, 0.15, 0.25, 0.35)  # with the last, theta's length is just under 1
_BETAS = (0, 0.5, 0.75, 1, 1.25, 1.5)
_RIDGE = 1e-6  # of the deviation
_POLICIES = {"ExpPol": "shared", "G-optimal design": "g_optimal"}
_CHANCES = {"A rare arm is better or worse": 0.5, "Every rare arm is worse": 0.0}


def decision_sets(dim: int) -> np.ndarray:
    """Return d / 2 sets. Each holds the first d / 2 unit vectors, and then one of the others."""
    common, rare = np.split(np.eye(dim), 2)
    return np.stack([np.vstack([common, arm]) for arm in rare])


@fb.component
class RareArms(PoolEnvironment):
    """Common arms pay 0. A rare arm pays `gap` with the chance `better`, and otherwise `-gap`."""

    dim: int = fb.static()
    gap: float
    better: float
    noise_std: float = 1.0

    reward_scale = 1.0

    def init(self, key: PRNGKeyArray, agents: int) -> PoolInstance:
        is_better = random.uniform(key, 0, (self.dim // 2,)) < self.better
        rare = jnp.where(is_better, self.gap, -self.gap)
        theta, sets = jnp.append(0 * rare, rare), jnp.asarray(decision_sets(self.dim))
        return PoolInstance(sets, inner(sets, theta)[None], thetas=theta[None])


declare_built_in()  # so that it is traced only once


@jax.jit
def deviations(sets: Array) -> tuple[Array, Array]:
    """Return (11), the mean of a set's largest width, for ExpPol and for the G-optimal design."""
    arms, designs = jnp.ones(sets.shape[:2], bool), kernels.g_optimal_design(sets)
    mixture = kernels.exploration_policy(sets, arms, designs, jnp.ones(len(sets)), _RIDGE)
    learnt = jax.vmap(kernels.mixed_softmax_policy, (None, 0, 0, 0))(mixture, sets, arms, designs)

    def deviation(policy: Array) -> Array:
        gram = kernels.design_gram(sets, policy / len(sets))
        model = kernels.fit_model(kernels.empty_sums(len(gram))._replace(gram=gram), _RIDGE)
        return jnp.sqrt(kernels.squared_widths(model.factor, sets).max(axis=1)).mean()

    return deviation(learnt), deviation(designs)


def _run(simulate: Simulate, rounds: int, seeds: int) -> Outputs:
    import pandas as pd

    algorithms: dict[str, fb.Algorithm] = {}
    for name, exploration in _POLICIES.items():
        algorithms |= fb.sweep(fb.DisBELUCB(exploration=exploration), name, beta=_BETAS)
    envs = fb.sweep(RareArms(_DIM, gap=1, better=1), better=_CHANCES.values(), gap=_GAPS)
    arrivals, tuning = fb.arrivals.Everyone(_AGENTS), range(seeds, 2 * seeds)
    grid = simulate("", algorithms, envs, arrivals, rounds=rounds, seeds=2 * seeds, record=1)
    tuned = fb.best(grid, tune=tuning)

    paired = fb.compare(tuned, "G-optimal design")[["difference", "ci_low", "ci_high"]]
    table = fb.summary(tuned)[["regret", "regret_se"]].join(paired) / _AGENTS
    table["chosen"] = tuned["chosen"].to_series()
    widths = [list(map(float, deviations(decision_sets(dim)))) for dim in _DIMS]
    deviation = pd.DataFrame(widths, pd.Index(_DIMS, name="dim"), list(_POLICIES))
    tables = {"regret-per-agent": table, "deviation": deviation}
    return Outputs({"": tuned, "grid": grid}, {"": _draw(deviation, tuned)}, tables)


def _draw(deviation: "DataFrame", tuned: "Dataset") -> "Figure":
    from fedjax_bandits.plotting.drawing import finish_axes
    from fedjax_bandits.plotting.styles import family_style

    figure, [[widths, *regrets]] = new_panels(1, 3)
    for panel, (title, chance) in zip(regrets, _CHANCES.items(), strict=True):
        runs = tuned.isel(env=(tuned["better"] == chance).values)
        fb.plot(runs, "regret", x="gap", per="agent", legend=False, ax=panel)
        panel.set(xlabel="Gap", ylim=(0, None))
        panel.set_title(f"{title}, d = {_DIM}", fontsize="medium")
    for name, column in deviation.items():
        widths.plot(column, label=name, **family_style(widths, str(name)))
    dims = np.linspace(_DIMS[0], _DIMS[-1])
    widths.plot(dims, np.sqrt(dims), "k--", linewidth=1.2, label="√d, the least possible")
    widths.set(xticks=_DIMS, ylim=(0, None))
    widths.set_title("How evenly a policy explores", fontsize="medium")
    finish_axes(widths, "Dimension, d", "Deviation (11)", math=False)
    legend_below(figure)
    return figure


REPRODUCTIONS = (
    Reproduction(
        "exppol",
        "Amani et al., Lemma B.1: where ExpPol beats the G-optimal design, and where it does not",
        _run,
        rounds=2_000,
        seeds=50,
    ),
)
