"""Applies a finished run's model to images, videos, cameras and other labelled datasets."""
