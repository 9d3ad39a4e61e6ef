"""One file per kind of job: its roles, its environment and its rule for success."""
