"""What stands in for the operator on this machine: a supervisor for each run."""
