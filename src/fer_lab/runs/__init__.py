"""The run directory, and the formats of its files."""
