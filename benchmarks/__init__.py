"""Measurements. `python -m benchmarks --help` lists those of speed."""
