"""Wait for a condition, never for a fixed time."""

import time


def wait_until(condition, *, timeout=90, what=None):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up after {timeout}s waiting for {what or condition}")
        time.sleep(0.05)
    return value
