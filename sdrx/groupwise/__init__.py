"""Fitting with `by=`: each group alone, or many alike at once."""
