"""What the logistic algorithms share: a check on their rewards, and GLOC's settings."""

from typing import Any

import jax
from jaxtyping import Array, ArrayLike

from fedjax_bandits import validation
from fedjax_bandits.interfaces import Pull
from fedjax_bandits.interfaces.left_out import Rewards

OUT_OF_RANGE = (
    "some rewards lay outside [0, 1], which a logistic model cannot fit; rescale them to that "
    "range or turn them into 0 and 1, or use a linear algorithm such as OFUL"
)


def is_out_of_range(pull: Pull) -> Array:
    return (pull.reward < 0) | (pull.reward > 1)


def radius_for_clicks(algorithm: Any, rewards: Rewards) -> dict[str, Any]:
    """Fill in a `beta` that was left out. Refuse means that are too large for probabilities."""
    if algorithm.beta is not None:
        return {}
    wanted = (
        f"1 for {type(algorithm).__name__}, whose logistic model needs rewards from 0 to 1 (wrap "
        "the env in envs.Clicks, or use a linear algorithm such as OFUL)"
    )
    validation.number("the env's reward_scale", rewards.scale(), lambda scale: scale <= 1, wanted)
    return {"beta": 1.0}


def check_ball(theta_norm: Any, slope: Any) -> None:
    validation.positive("theta_norm", theta_norm)
    if slope is not None:
        validation.positive("slope", slope)


def least_slope(theta_norm: float, slope: ArrayLike | None) -> ArrayLike:
    """Return the given slope, or else the link's least over the ball, for features of length 1."""
    return jax.nn.sigmoid(theta_norm) * jax.nn.sigmoid(-theta_norm) if slope is None else slope
