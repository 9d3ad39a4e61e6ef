"""Wait for a condition, never for a fixed time."""

import time


def wait_until(condition, *, timeout=120, what=None):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while True:
        asked = time.monotonic()
        if value := condition():
            return value
        if asked > deadline:
            raise AssertionError(f"gave up after {timeout}s waiting for {what or condition}")
        # A condition that starts a process must not take the cores from what it waits for.
        time.sleep(min(max(0.05, 3 * (time.monotonic() - asked)), 5))
