"""Algorithms that seek the best arm, and then stop."""
