"""Timing suites. Run `python -m benchmarks` or `python benchmarks/gpu.py`."""
