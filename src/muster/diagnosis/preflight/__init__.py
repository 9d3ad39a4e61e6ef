"""Rules about a job that has not been submitted yet."""
