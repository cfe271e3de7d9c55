"""Helpers that the Python tests and the benchmark share. They need NumPy and nothing else."""
