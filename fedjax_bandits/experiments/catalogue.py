"""Every reproduction, by name."""

from fedjax_bandits.experiments import he

REPRODUCTIONS = {entry.name: entry for module in (he,) for entry in module.REPRODUCTIONS}
