"""Reads datasets from disk, and turns them into the arrays that models train on."""
