"""Grouping, and assignment of groups to the train, validation and test splits."""
