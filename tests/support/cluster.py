"""The test cluster."""
