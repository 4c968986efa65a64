"""Turns the predictions of consecutive frames into tracks, smoothed labels and bouts."""
