"""The two places where a run can go."""
