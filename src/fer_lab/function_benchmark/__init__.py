"""Benchmarks optimizers on test functions."""
