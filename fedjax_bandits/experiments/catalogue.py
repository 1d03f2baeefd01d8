"""Every reproduction, by name."""

from fedjax_bandits.experiments import amani, he, table1

REPRODUCTIONS = {
    entry.name: entry for module in (he, amani, table1) for entry in module.REPRODUCTIONS
}
