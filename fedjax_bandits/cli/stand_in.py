"""A result of the right layout with made-up numbers, for trying an analysis before the runs."""

from typing import Any

import numpy as np
import xarray as xr

from fedjax_bandits.results.runs import METRICS, higher_is_better, tracked_numbers
from fedjax_bandits.results.stopping import PULLS, has_stops
from fedjax_bandits.simulation.code_digests import settings_of
from fedjax_bandits.simulation.result import result_of
from fedjax_bandits.simulation.study import Study
from fedjax_bandits.storage.names import BY_GROUP


def stand_in(study: Study, cost: Any = None) -> xr.Dataset:
    """All numbers are positive, and each entry costs more and does better than the one before.

    So every line has a slope, and every entry is on its front. `cost` may name a tracked number.
    """
    progresses = [job.no_progress() for job in study.jobs]
    progresses[0].machines.append({"device": "none", "versions": {}})
    result = result_of(study, progresses, list(map(settings_of, study.jobs)))
    rising = xr.DataArray(np.arange(result.sizes["algorithm"]) + 1.0, dims="algorithm")
    losses = [x for x in tracked_numbers(result) if x != cost and not higher_is_better(result, x)]
    tracked = [name for name in study.jobs[0].track.asked if name != "arms"]
    for name in (*METRICS, "pulls", "accepted", *BY_GROUP, *tracked):
        if name in result:
            values = rising[::-1] if name in ("regret", "accepted", *losses) else rising
            values = values.variable.set_dims(dict(result[name].sizes))
            result[name] = result[name].copy(data=values.values)
    if has_stops(result):  # all runs have stopped within their first pull, and are right
        values = (rising if cost == PULLS else rising[::-1]) / len(rising)
        result[PULLS] = values.broadcast_like(result["failed"].reset_coords(drop=True))
        result["stopped"] = result["correct"] = result[PULLS].notnull()
    return result
