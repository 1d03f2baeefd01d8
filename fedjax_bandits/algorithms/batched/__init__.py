"""Batch elimination, for decision sets that are drawn at random."""

# No other module imports this one as it loads, and it must count as built in.
from fedjax_bandits.algorithms.batched import planned_gossip as planned_gossip
