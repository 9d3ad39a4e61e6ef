"""Ask the rules about a submission, or about a run."""
