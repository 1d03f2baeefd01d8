"""Every reproduction, by name."""

from fedjax_bandits.reproductions import (
    amani,
    beliefs,
    best_arm,
    beyond_linear,
    exppol,
    few_scalars,
    graphs,
    he,
    lower_bounds,
    networks,
    spectral_gap,
    table1,
)

_MODULES = (
    he,
    amani,
    table1,
    few_scalars,
    beliefs,
    lower_bounds,
    spectral_gap,
    exppol,
    networks,
    graphs,
    beyond_linear,
    best_arm,
)
REPRODUCTIONS = {entry.name: entry for module in _MODULES for entry in module.REPRODUCTIONS}
