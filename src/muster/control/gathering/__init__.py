"""Collect the facts about one run: as many as the caller may read, and never without bound."""
