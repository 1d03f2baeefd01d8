"""Algorithms for rewards that are not linear in the features."""
