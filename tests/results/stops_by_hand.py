"""Results of runs that stop, built by hand."""

import numpy as np
import xarray as xr

from tests.results.by_hand import _make_result

N = np.nan
# The pulls at which each seed stops. Rounds 5 and 10 are recorded, after 10 and 20 pulls.
STOPS = {
    "A": [4, 6, 8, 10, 12],
    "B": [6, 9, 10, 15, 20],
    "cut": [2, 3, 14, N, N],
    "never": [N] * 5,
}


def stopping(stops=STOPS, wrong=(("B", 1),), **options):
    """Entry i sends 100 (i + 1) messages."""
    entries = {label: (np.arange(len(x)), 100 * i) for i, (label, x) in enumerate(stops.items(), 1)}
    result = _make_result(entries, **options)
    pulls = result["failed"].copy(data=np.array(list(stops.values()), float))
    pulls = pulls.where(~result["failed"])
    correct = pulls.notnull()
    for place in wrong:
        correct.loc[place] = False
    return result.assign(
        pulls=np.fmin(result["pulls"], pulls).astype(int),
        stopped=pulls.notnull(),
        stopping_pulls=pulls,
        answer=xr.where(pulls.notnull(), 0, -1),
        correct=correct,
    )


SWEEP = {"cut": [1, 1, 1, N, 1], "slow": [9] * 5, "rash": [3] * 5, "slower": [12] * 5}


def swept(stops=SWEEP):
    options = {"families": dict.fromkeys(stops, "F"), "swept": {"alpha": range(1, len(stops) + 1)}}
    return stopping(stops, wrong=[("rash", 0)], **options)
