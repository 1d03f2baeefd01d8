"""What the logistic algorithms share: a watch on their rewards, and GLOC's settings."""

from typing import Any

import jax
from jaxtyping import Array, ArrayLike

from fedjax_bandits import validation
from fedjax_bandits.protocols import Pull

NO_CLICKS = (
    "some rewards lay outside [0, 1], which a logistic model cannot fit; rescale them to that "
    "range or turn them into 0 and 1, or use a linear algorithm such as OFUL"
)


def is_no_click(pull: Pull) -> Array:
    return (pull.reward < 0) | (pull.reward > 1)


def check_ball(theta_norm: Any, slope: Any) -> None:
    validation.positive("theta_norm", theta_norm)
    if slope is not None:
        validation.positive("slope", slope)


def least_slope(theta_norm: float, slope: ArrayLike | None) -> ArrayLike:
    """Return the given slope, or else the link's least over the ball, for features of length 1."""
    return jax.nn.sigmoid(theta_norm) * jax.nn.sigmoid(-theta_norm) if slope is None else slope
