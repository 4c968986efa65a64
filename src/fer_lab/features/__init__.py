"""Encoders that compute features once per image."""
