"""Gathered facts in, findings out. Each rule is a small function, grouped by subject."""
