"""Whether a baseline computed what we did. Results are `[algorithms, seeds, (regret, messages)]`.

Each check returns what is wrong, or None.
"""

import numpy as np
from numpy.typing import ArrayLike

STANDARD_ERRORS = 4
ROUNDING = 1e-6  # some draws have 32 bits, and their last one differs between programs


def run_by_run(ours: ArrayLike, theirs: ArrayLike) -> str | None:
    """On the same draws, every run has the same messages, and the same regret up to rounding."""
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    for column, (name, tolerance) in enumerate({"regret": ROUNDING, "messages": 0}.items()):
        a, b = ours[..., column], theirs[..., column]
        if (wrong := ~np.isclose(a, b, rtol=tolerance, atol=0)).any():
            return f"{name}: {a[wrong][0]} against {b[wrong][0]}, and so in {wrong.sum()} runs"
    return None


def on_average(ours: ArrayLike, theirs: ArrayLike) -> str | None:
    """On different draws, only the means can agree."""
    regrets = np.array([ours, theirs])[..., 0]
    error = np.sqrt(regrets.var(axis=2, ddof=1).sum(axis=0) / regrets.shape[2])
    means = regrets.mean(axis=2)
    if not (np.abs(means[0] - means[1]) <= STANDARD_ERRORS * error).all():
        return f"mean regret: {means[0]} against {means[1]}"
    return None
