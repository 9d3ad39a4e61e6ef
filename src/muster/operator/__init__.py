"""The long-running process that serves a cluster's jobs."""
