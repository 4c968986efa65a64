"""Procedurally drawn datasets, which need no download."""
