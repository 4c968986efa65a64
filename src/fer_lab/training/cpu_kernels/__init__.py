"""Faster CPU implementations of stock Keras layers, for training."""
