"""Every reproduction, by name."""

from fedjax_bandits.experiments import amani, he

REPRODUCTIONS = {entry.name: entry for module in (he, amani) for entry in module.REPRODUCTIONS}
