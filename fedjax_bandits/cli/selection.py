"""The part of a result that a figure or a table shows."""

from typing import Any

import numpy as np
import xarray as xr

from fedjax_bandits import validation


def selected(result: xr.Dataset, only: Any, from_round: Any) -> xr.Dataset:
    """Keep the entries and sweeps that `only` names, from a round on. `None` keeps all."""
    if only is not None:
        if not (only and isinstance(only, list)):
            raise ValueError(f'only must be a list such as ["FedLinUCB"], got {only!r:.80}')
        result = result if "algorithm" in result.dims else result.expand_dims("algorithm")
        labels, families = (np.ravel(result[name]).tolist() for name in ("algorithm", "family"))
        for name in only:
            validation.one_of("each of only", name, list(dict.fromkeys([*families, *labels])))
        result = result.isel(algorithm=np.isin(labels, only) | np.isin(families, only))
    if from_round is not None:
        validation.count("from_round", from_round)
        if from_round > (last := int(result["round"].max())):
            raise ValueError(f"from_round is {from_round}, but the last round is {last}")
        if "round" in result.dims:
            result = result.isel(round=result["round"].values >= from_round)
    return result
