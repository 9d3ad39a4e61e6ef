"""A search while it runs: a line for each trial that ends, above a live leaderboard."""

import asyncio
import heapq
from collections.abc import Callable
from contextlib import suppress

import click

from muster.cli import findings, leaderboard
from muster.cli.output import paint_state
from muster.cli.screen import Screen
from muster.client import explaining
from muster.client.target import Target
from muster.client.tracking import in_background
from muster.client.trials import ExperimentTracker
from muster.diagnosis.findings import Finding
from muster.errors import MusterError
from muster.frameworks.registry import kind_of
from muster.jobs.status import Status
from muster.resources import Resource
from muster.tuning.experiment import Experiment
from muster.tuning.ledger import rank
from muster.tuning.metrics import Record
from muster.tuning.trial import ACTIVE, Trial, TrialState

_LEADERS = 5
_OPERATOR_SECONDS = 10
_CATCH_UP_SECONDS = 5


class ExperimentView:
    has_seen_expected = False

    def __init__(
        self,
        target: Target,
        experiment: Experiment,
        screen: Screen,
        tell: Callable[[str], None] | None = None,
    ) -> None:
        """`tell` takes the line of each trial, which is otherwise said as progress."""
        self.tracker = ExperimentTracker(target, experiment)
        self._target, self._screen = target, screen
        self._tell = tell or screen.say
        self._ended: set[str] = set()
        self._leaders: list[Trial] = []
        self._said: set[str] = set()
        self._stalled: asyncio.Queue[Trial] = asyncio.Queue()

    async def follow(self) -> None:
        tracker = self.tracker
        tracker.on_trial.append(self._notice)
        tracker.on_change.append(self._redraw)
        try:
            async with tracker.watching(), in_background(self._explain_stalls(), self._mind()):
                await tracker.until(tracker.is_over)
                await self._target.settled(tracker.run)
                with suppress(TimeoutError):  # a Trial that was counted may have been deleted
                    async with asyncio.timeout(_CATCH_UP_SECONDS):
                        await tracker.until(tracker.has_caught_up)
        finally:
            self._screen.show(tracker.run.uid, None)

    def _notice(self, trial: Trial) -> None:
        if trial.finished and trial.name not in self._ended:
            self._ended.add(trial.name)
            place = leaderboard.count(self.tracker.run, len(self._ended))
            is_best = trial is self.tracker.ledger.best
            mark = click.style("  best so far", fg="green", bold=True) if is_best else ""
            self._tell(f"[{place}] {leaderboard.sentence(trial)}{mark}")
            if trial.score is not None:
                self._leaders = heapq.nsmallest(_LEADERS, [*self._leaders, trial], key=rank)
        if not trial.finished and trial.cause and self._is_first("stall"):
            self._screen.say(click.style(f"{trial} is waiting: {trial.cause}", fg="yellow"))
            self._stalled.put_nowait(trial)
        may_miss = trial.state in (TrialState.RUNNING, TrialState.METRICS_UNAVAILABLE)
        if may_miss and "miss" not in self._said:
            self._explain_miss(trial)

    def _explain_miss(self, trial: Trial) -> None:
        if trial.finished or Record.of(trial.obj).near_misses:
            from muster.diagnosis.experiments import trial_findings

            if found := trial_findings(trial):
                self._said.add("miss")
                self._say(found)

    async def _explain_stalls(self) -> None:
        trial = await self._stalled.get()
        if kind := kind_of(trial.run_spec):
            with suppress(MusterError):  # the search matters more than its diagnosis
                resource = Resource.of(trial.run_spec)
                job = kind(await self._target.backend.get(resource, trial.namespace, trial.name))
                found = (await explaining.why(self._target, job)).findings
                self._say([each for each in found if each.severity != "note"])

    async def _mind(self) -> None:
        """Say what holds up a search that has no trial to blame."""
        tracker = self.tracker
        with suppress(TimeoutError):
            async with asyncio.timeout(_OPERATOR_SECONDS):
                await tracker.until(lambda: tracker.run.status)
        if not (tracker.run.status or self._target.is_local):
            self._screen.say(f"No operator has picked up {tracker.run}: `muster why` may say why")
        await tracker.until(lambda: not tracker.ledger.count(*ACTIVE) and Status(tracker.run).stall)
        self._screen.say(f"{tracker.run} is waiting: {Status(tracker.run).stall}")

    def _say(self, found: list[Finding]) -> None:
        for finding in found:
            self._screen.say(findings.describe(finding))

    def _is_first(self, topic: str) -> bool:
        is_first = topic not in self._said
        self._said.add(topic)
        return is_first

    def _redraw(self) -> None:
        self._screen.show(self.tracker.run.uid, self._panel)

    def _panel(self, room: int) -> list[str]:
        experiment, ledger = self.tracker.run, self.tracker.ledger
        counts = [f"{n} {state}" for state in TrialState if (n := ledger.count(state))]
        title = [
            click.style(str(experiment), bold=True),
            paint_state(Status(experiment).state),
            f"{leaderboard.count(experiment, ledger.finished)} trials",
            ", ".join(counts),
        ]
        active = sorted(ledger.having(*ACTIVE), key=rank)[: max(1, (room - 2) // 2)]
        shown = [*self._leaders[: max(0, room - 2 - len(active))], *active]
        return ["  ".join(title), *(leaderboard.rows(shown) if shown else ())]
