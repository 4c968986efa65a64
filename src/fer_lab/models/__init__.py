"""Models and their classifiers. Each implements the interfaces in `base`."""
