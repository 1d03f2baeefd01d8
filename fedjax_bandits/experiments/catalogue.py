"""Every reproduction, by name."""

from fedjax_bandits.experiments import amani, he, networks, table1

REPRODUCTIONS = {
    entry.name: entry for module in (he, amani, table1, networks) for entry in module.REPRODUCTIONS
}
