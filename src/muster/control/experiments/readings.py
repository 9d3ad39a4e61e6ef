"""The metrics of one running trial, read live from each of its primary pods."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import aclosing

from muster.control.experiments.sites import TrialSite
from muster.errors import MusterError
from muster.jobs.last_words import own_error
from muster.objects import Obj, dig, name_of, uid_of
from muster.pods import container_state
from muster.tuning.metrics import Metrics
from muster.tuning.trial import Trial
from muster.tuning.trial_planner import Results, merge_observations

_KEPT_LINES = 100
_RETRY_SECONDS = 2
_SILENCE_SECONDS = 60
"""How long an ended container's log may bring nothing: its node may be gone."""
_STRAGGLER_SECONDS = 10
"""How long after its job's success a pod may still bring the first value of the objective."""

log = logging.getLogger(__name__)


class _Reading:
    def __init__(self, trial: Trial, pod: Obj) -> None:
        self.pod = pod
        self.metrics = Metrics(trial.objective, trial.collector)
        self.last_lines: deque[str] = deque(maxlen=_KEPT_LINES)
        self.heard_at = time.monotonic()
        self.complete = False
        self.task: asyncio.Task[None] | None = None
        self._primary = trial.primary_container

    @property
    def exit_code(self) -> int | None:
        code: int | None = dig(container_state(self.pod, self._primary), "terminated", "exitCode")
        return code


class Readings:
    def __init__(
        self, trial: Trial, site: TrialSite, tasks: asyncio.TaskGroup, on_news: Callable[[], None]
    ) -> None:
        self._trial, self._site, self._tasks, self._on_news = trial, site, tasks, on_news
        self._by_name: dict[str, _Reading] = {}
        self._job_ended_at: float | None = None

    def notice(self, pods: Iterable[Obj]) -> None:
        for pod in filter(self._trial.is_primary, pods):
            known = self._by_name.get(name_of(pod))
            state = container_state(pod, self._site.container(self._trial, pod))
            if known and uid_of(known.pod) == uid_of(pod):
                known.pod = pod
            elif "running" in state or "terminated" in state:
                if known and known.task:
                    known.task.cancel()  # an earlier attempt of the same replica
                self._by_name[name_of(pod)] = reading = _Reading(self._trial, pod)
                reading.task = self._tasks.create_task(self._follow(reading))

    def close(self) -> None:
        for reading in self._by_name.values():
            if reading.task:
                reading.task.cancel()

    @property
    def lead(self) -> Metrics | None:
        """Those of the first pod that reports the objective. Its peers would repeat each step."""
        return next((reading.metrics for reading in self._ranked()), None)

    def results(self) -> Results | None:
        if not (ranked := self._ranked()):
            return None
        lead = ranked[0].metrics
        peers = [each.metrics for each in ranked[1:] if each.metrics.found and not each.exit_code]
        observation = merge_observations([each.observation() for each in (lead, *peers)])
        hint = f"no filter matches its line `{lead.near_misses[0]}`" if lead.near_misses else ""
        return Results(observation, lead.encode(), lead.found, hint)

    def last_words(self) -> str:
        failed = (each for each in self._by_name.values() if each.exit_code)
        return next(filter(None, (own_error("\n".join(each.last_lines)) for each in failed)), "")

    def seconds_to_wait(self, *, succeeded: bool) -> float:
        """Once the job has ended: how much longer its metrics may take to arrive, at most."""
        now, readings = time.monotonic(), self._by_name.values()
        self._job_ended_at = ended_at = self._job_ended_at or now
        ended = [each for each in readings if each.exit_code is not None]
        if draining := [max(each.heard_at, ended_at) for each in ended if not each.complete]:
            return max(0, max(draining) + _SILENCE_SECONDS - now)
        # News of a job can overtake news of its pods, and one rank's exit may end the job.
        all_read = bool(readings) and all(each.complete for each in readings)
        if not succeeded or all_read or any(e.metrics.found and not e.exit_code for e in ended):
            return 0
        return max(0, ended_at + _STRAGGLER_SECONDS - now)

    def _ranked(self) -> list[_Reading]:
        def order(reading: _Reading) -> tuple[bool, bool, bool, str]:
            metrics = reading.metrics
            failed = bool(reading.exit_code)
            return failed, not metrics.found, not metrics.near_misses, name_of(reading.pod)

        return sorted(self._by_name.values(), key=order)

    async def _follow(self, reading: _Reading) -> None:
        while not reading.complete:
            try:
                await self._read(reading)
            except MusterError as error:
                log.warning("cannot read the metrics of %s: %s", name_of(reading.pod), error)
                await asyncio.sleep(_RETRY_SECONDS)
                reading.metrics = Metrics(self._trial.objective, self._trial.collector)
        self._on_news()

    async def _read(self, reading: _Reading) -> None:
        metrics = reading.metrics
        async with aclosing(self._site.lines(self._trial, reading.pod)) as batches:
            async for lines in batches:
                reading.heard_at = time.monotonic()
                reading.last_lines += lines
                misses = len(metrics.near_misses)
                if sum(map(metrics.feed, lines)) or len(metrics.near_misses) != misses:
                    self._on_news()
        reading.complete = True
