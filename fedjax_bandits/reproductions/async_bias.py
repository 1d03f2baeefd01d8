"""The example of He et al.'s Appendix A.1, in which Async-LinUCB's server learns a false value.

Each agent acts twice, and uploads only if it pulls arm A both times. An agent that acts on its
unsent data does so only after a win, so the server never hears of a first pull that lost.
"""

import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

import fedjax_bandits as fb
from fedjax_bandits import validation
from fedjax_bandits._jax import random
from fedjax_bandits.components import declare_built_in
from fedjax_bandits.reproductions.panels import draw_mean, legend_below, new_panels
from fedjax_bandits.reproductions.reproduction import Outputs, Simulate

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_ARMS = np.array([[3, 0], [0, 1 / math.sqrt(10)]])
_RATIO = 15  # pulling A twice multiplies the determinant by 19, and A then B by 11
_ALGORITHMS = {
    "FedLinUCB": fb.FedLinUCB(alpha=_RATIO - 1, beta=0.5),
    "Async-LinUCB": fb.AsyncLinUCB(gamma_up=_RATIO, gamma_down=math.inf, beta=0.5),
}
_PAPERS_LIMIT = {"FedLinUCB": 0.0, "Async-LinUCB": 0.5}


@fb.component
class CoinFlips(fb.Environment):
    """Both arms pay 1 or -1 with equal chance, so theta is 0."""

    def draw(self, instance: None, key: PRNGKeyArray, pull: Array, agent: Array) -> fb.Draw:
        with jax.threefry_partitionable(True):  # so that no setting changes the draws
            flips = jax.random.rademacher(jax.random.fold_in(key, pull), (2,), jnp.float32)
        return fb.Draw(jnp.asarray(_ARMS), jnp.zeros(2), flips)


declare_built_in()  # so that it is traced only once


def async_bias(simulate: Simulate, rounds: int, seeds: int) -> Outputs:
    validation.count("rounds, of which each agent takes two,", rounds, minimum=2)
    agents = rounds // 2
    order = np.repeat(np.arange(agents), 2)
    arrivals = fb.arrivals.Recorded(order, agents)
    result = simulate("", _ALGORITHMS, CoinFlips(), arrivals, rounds=len(order), seeds=seeds)
    with jax.enable_x64(result.attrs["dtype"] == "float64"):
        values = _server_values(order, seeds)
    final = values.xs(agents, level="agents").assign(paper=_PAPERS_LIMIT, truth=0.0)
    return Outputs({"": result}, {"": _draw(values)}, {"server-value": final})


def _server_values(order: np.ndarray, seeds: int) -> "DataFrame":
    """Return what the server thinks arm A pays, after more and more agents have had their turn."""
    import pandas as pd

    agents = len(order) // 2
    counts = np.unique(np.geomspace(1, agents, 6).round().astype(int))
    keys = jax.vmap(random.seed_key)(jnp.arange(seeds))

    def value(algorithm: fb.Algorithm, count: Array, key: PRNGKeyArray) -> Array:
        arrivals = fb.arrivals.Recorded(jnp.where(order < count, order, -1), agents)
        run = fb.rollout(algorithm, CoinFlips(), arrivals, key, rounds=len(order), record=1)
        return jnp.sum(run.state.server.models.estimate[0] * _ARMS[0])

    each_seed = jax.jit(jax.vmap(value, (None, None, 0)))
    runs = pd.DataFrame.from_dict(
        {
            (label, count): np.asarray(each_seed(algorithm, count, keys), float)
            for label, algorithm in _ALGORITHMS.items()
            for count in counts
        }
    ).rename_axis(columns=["algorithm", "agents"])
    return pd.DataFrame({"value": runs.mean(), "value_se": runs.sem(), "value_sd": runs.std()})


def _draw(values: "DataFrame") -> "Figure":
    from fedjax_bandits.plotting.drawing import finish_axes
    from fedjax_bandits.plotting.styles import family_style

    figure, [[panel]] = new_panels(1, 1)
    figure.set_figwidth(5)
    for label in _ALGORITHMS:
        rows, style = values.loc[label], family_style(panel, label)
        mean, spread = rows["value"], rows["value_sd"]
        draw_mean(panel, rows.index, mean, spread, band=True, label=label, **style)
    panel.axhline(0, color="black", linestyle=":", linewidth=1, label="True value")
    panel.set_xscale("log")
    finish_axes(panel, "Agents so far", "The server's value of arm A", math=False)
    legend_below(figure)
    return figure
