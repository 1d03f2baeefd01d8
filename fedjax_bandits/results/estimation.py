"""The value of a fixed policy, estimated from another policy's log."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from fedjax_bandits import validation
from fedjax_bandits.envs import Logged

_FEW_ROWS = 100
_SUM_TOLERANCE = 1e-6


def estimate(
    logged: Logged, policy_probabilities: Any, *, predictions: Any = None, confidence: float = 0.95
) -> pd.DataFrame:
    """Estimate a policy's mean reward from a log, in three ways (Dudík et al. 2011).

    With logged action a, reward r and propensity p, a row's weight is w = pi(a) / p. Weights are
    not clipped. Each estimate is the mean of one term a row:

    - `IPS`: w r.
    - `SNIPS`: v + w (r - v) / mean(w), where v = sum(w r) / sum(w).
    - `DR`: the sum over k of pi(k) q(k), plus w (r - q(a)).

    Args:
        logged: The log.
        policy_probabilities: pi, the policy's chance of each arm: `[rows, arms]` or `[arms]`.
        predictions: q, each arm's predicted reward: `[rows, arms]`. By default, ridge regression
            on the odd rows predicts the even ones, and the other way round.
        confidence: The coverage of each interval, by the normal quantile.

    Returns:
        A row for each estimate: its `value`, the standard error `value_se`, `ci_low`, `ci_high`,
        and `effective_rows`, which is sum(w)^2 / sum(w^2).

    >>> import fedjax_bandits as fb
    >>> log = fb.envs.Logged([[1]] * 400, [0, 1] * 200, [0, 1] * 200, [0.5] * 400)
    >>> float(fb.estimate(log, [0.25, 0.75]).loc["IPS", "value"])
    0.75
    """
    validation.instance("logged", logged, Logged, "envs.Logged.from_file(...)")
    validation.probability("confidence", confidence)
    if logged.rounds < 2:
        raise ValueError("logged must have two rows or more, to give an error")
    policy = _policy(policy_probabilities, logged)
    taken, rewards = (np.arange(logged.rounds), logged.actions), logged.rewards
    weights = policy[taken] / logged.propensities
    if not weights.any():
        raise ValueError(
            "policy_probabilities give no chance to any logged action, so all weights are 0 and "
            "the log says nothing about this policy"
        )
    if predictions is None:
        predictions = _cross_fitted(logged)
    predictions = validation.array("predictions", predictions, rows=logged.rounds, arms=logged.arms)

    normalised = np.average(rewards, weights=weights)
    expected = np.einsum("rk,rk->r", policy, predictions)
    terms = pd.DataFrame(
        {
            "IPS": weights * rewards,
            "SNIPS": normalised + weights * (rewards - normalised) / weights.mean(),
            "DR": expected + weights * (rewards - predictions[taken]),
        }
    )
    effective = weights.sum() ** 2 / (weights**2).sum()
    if effective < _FEW_ROWS:
        warnings.warn(
            f"The weights leave only {effective:.3g} effective rows, too few to trust the "
            "intervals. Use a longer log, or a policy closer to the logger's.",
            RuntimeWarning,
            stacklevel=2,
        )
    value, error = terms.mean(), terms.sem()
    margin = error * ndtri((1 + confidence) / 2)
    columns = {
        "value": value,
        "value_se": error,
        "ci_low": value - margin,
        "ci_high": value + margin,
    }
    return pd.DataFrame(columns).assign(effective_rows=effective)


def _policy(given: Any, logged: Logged) -> np.ndarray:
    is_by_row = np.ndim(given[:1] if isinstance(given, list | tuple) else given) > 1
    axes = {"rows": logged.rounds} if is_by_row else {}
    policy = np.atleast_2d(
        validation.array("policy_probabilities", given, **axes, arms=logged.arms)
    )
    if (wrong := (policy < 0).any(axis=1) | (abs(policy.sum(axis=1) - 1) > _SUM_TOLERANCE)).any():
        row = int(wrong.argmax())
        raise ValueError(
            f"policy_probabilities must be non-negative and sum to 1, but row {row} sums to "
            f"{policy[row].sum():.9g}, and its least is {policy[row].min():g}"
        )
    return np.broadcast_to(policy, (logged.rounds, logged.arms))


def _cross_fitted(logged: Logged) -> np.ndarray:
    """No row's own reward shapes its predictions, which keeps the estimate unbiased."""
    predictions = np.empty((logged.rounds, logged.arms))
    for half in range(2):
        fitted, predicted = slice(half, None, 2), slice(1 - half, None, 2)
        features, actions = logged.scaled[fitted], logged.actions[fitted]
        mean = logged.rewards[fitted].mean()
        centred = logged.rewards[fitted] - mean
        if logged.per_arm:
            own = (actions == arm for arm in range(logged.arms))
            theta = np.column_stack([_ridge(features[rows], centred[rows]) for rows in own])
        else:
            theta = _ridge(features[np.arange(len(actions)), actions], centred)
        predictions[predicted] = mean + logged.scaled[predicted] @ theta
    return predictions


def _ridge(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.linalg.solve(np.eye(features.shape[1]) + features.T @ features, features.T @ targets)
