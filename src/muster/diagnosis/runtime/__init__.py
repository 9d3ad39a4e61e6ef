"""Why a run that has been submitted is stuck, failed or slow."""
