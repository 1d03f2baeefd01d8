"""Algorithms for agents on a graph, with no server."""
