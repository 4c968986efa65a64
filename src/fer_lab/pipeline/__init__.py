"""The stages of a run, from images to a report."""
