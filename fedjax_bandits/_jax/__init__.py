"""Plumbing: branches under `vmap`, stacks, full-precision products and counter-based draws."""
