"""How long to wait before trying again."""

import asyncio
import random
import time

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 5.0
_LONGEST_RETRY_AFTER = 120.0


class Backoff:
    """Pauses that double, with jitter so that clients cut off together don't return together."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._pause = _FIRST_PAUSE
        self._began: float | None = None

    @property
    def is_retrying(self) -> bool:
        return self._began is not None

    async def pause(self, failure: Exception | None = None, *, within: float | None = None) -> None:
        """Wait, or raise the failure if it has lasted too long to try again `within` seconds."""
        now = time.monotonic()
        if self._began is None:
            self._began = now
        asked = min(getattr(failure, "retry_after", 0.0), _LONGEST_RETRY_AFTER)
        pause = max(asked, self._pause * random.uniform(0.5, 1))
        if failure and within is not None:
            left = self._began + within - now
            if left <= asked:
                raise failure
            pause = min(pause, left)
        self._pause = min(self._pause * 2, _LONGEST_PAUSE)
        await asyncio.sleep(pause)
