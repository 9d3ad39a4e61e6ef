"""Text to plain objects, remembering where each field came from."""
