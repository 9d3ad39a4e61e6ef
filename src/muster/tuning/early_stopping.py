"""Stopping a trial that is doing worse than others did at the same step.

A step is one report of the objective. As in a search, the trials are the only state.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from muster.manifest.problems import Problem
from muster.objects import Obj
from muster.tuning import settings
from muster.tuning.objective import Objective
from muster.tuning.series import Series
from muster.tuning.settings import Setting, Values, whole

_PATH = ("spec", "earlyStopping")


@dataclass
class _Curve:
    """A trial's objective as costs, in which lower is better and NaN is the worst."""

    series: Series
    objective: Objective
    succeeded: bool
    _bests: dict[int, float] = field(default_factory=dict)
    _means: dict[int, float] = field(default_factory=dict)

    def best(self, step: int) -> float:
        if step not in self._bests:
            self._bests[step] = min(cost for _, cost in self._until(step))
        return self._bests[step]

    def mean(self, step: int) -> float:
        if step not in self._means:
            total, previous = 0.0, 0
            for kept, cost in self._until(step):
                total, previous = total + cost * (kept - previous), kept
            self._means[step] = total / previous
        return self._means[step]

    def _until(self, step: int) -> list[tuple[int, float]]:
        kept = self.series.kept()
        return [(each, self.objective.cost(value)) for each, value in kept if each <= step]


class Stopper(ABC):
    settings: ClassVar[Mapping[str, Setting]]

    def __init__(self, objective: Objective, values: Values) -> None:
        self._objective, self._values = objective, values
        self._curves: dict[int, _Curve] = {}
        self._passed: dict[int, int] = {}
        """The step at which each trial was last allowed to go on."""

    def tell(self, number: int, curve: Series, *, succeeded: bool = False) -> None:
        """Learn of a trial. Values that are added to its curve later count too."""
        self._curves[number] = _Curve(curve, self._objective, succeeded)

    def forget(self, number: int) -> None:
        self._curves.pop(number, None)
        self._passed.pop(number, None)

    def verdict(self, number: int) -> str | None:
        """Why this running trial should stop now, if it should."""
        curve = self._curves.get(number)
        if not curve or not (step := self._checkpoint(curve)) or self._passed.get(number) == step:
            return None
        others = [each for key, each in self._curves.items() if key != number]
        lengths = [each.series.count for each in others if each.succeeded]
        # Stopping a trial at its last step would save nothing, and might lose its model.
        if lengths and curve.series.count >= max(lengths):
            return None
        peers = [each for each in others if each.series.count >= step]
        if reason := self._judge(curve.best(step), step, peers):
            best = self._show(curve.best(step))
            return f"its best {self._objective.name} by step {step} was {best}, {reason}"
        self._passed[number] = step
        return None

    @abstractmethod
    def _checkpoint(self, curve: _Curve) -> int:
        """The latest step at which the trial is to be judged, or 0 if it has reached none."""

    @abstractmethod
    def _judge(self, cost: float, step: int, peers: list[_Curve]) -> str | None: ...

    def _show(self, cost: float) -> str:
        return f"{self._objective.cost(cost):g}" if math.isfinite(cost) else "not a number"


class MedianStopper(Stopper):
    """Stops a trial whose best is worse than the median of the succeeded trials' averages."""

    settings: ClassVar[Mapping[str, Setting]] = {
        "min_trials_required": whole(1, default=3),
        "start_step": whole(1, default=4),
    }

    def _checkpoint(self, curve: _Curve) -> int:
        step = max((step for step, _ in curve.series.kept()), default=0)
        return step if step >= self._values["start_step"] else 0

    def _judge(self, cost: float, step: int, peers: list[_Curve]) -> str | None:
        from statistics import median

        means = [peer.mean(step) for peer in peers if peer.succeeded]
        if len(means) < self._values["min_trials_required"] or cost <= (bar := median(means)):
            return None
        return f"worse than the median of {self._show(bar)} among the trials that succeeded"


class HalvingStopper(Stopper):
    """Asynchronous successive halving: at each rung, only the best few go on."""

    settings: ClassVar[Mapping[str, Setting]] = {
        "min_trials_required": whole(1, default=3),
        "start_step": whole(1, default=4),
        "reduction_factor": whole(2, default=3),
    }

    def _checkpoint(self, curve: _Curve) -> int:
        reached, rung = 0, self._values["start_step"]
        while rung <= curve.series.count:
            reached, rung = rung, rung * self._values["reduction_factor"]
        return int(reached)

    def _judge(self, cost: float, step: int, peers: list[_Curve]) -> str | None:
        places = math.ceil((len(peers) + 1) / self._values["reduction_factor"])
        ahead = sum(peer.best(step) < cost for peer in peers)
        if len(peers) < self._values["min_trials_required"] or ahead < places:
            return None
        return f"behind {ahead} of the {len(peers)} other trials that got so far"


STOPPERS: dict[str, type[Stopper]] = {"medianstop": MedianStopper, "asha": HalvingStopper}


def create_stopper(spec: Obj) -> Stopper | None:
    """For a valid spec. None if it asks for no early stopping."""
    if not (fields := spec.get("earlyStopping")):
        return None
    stopper = STOPPERS[fields["algorithmName"]]
    values = settings.read_settings(fields, stopper.settings)
    return stopper(Objective.read(spec["objective"]), values)


def problems(fields: Obj) -> Iterator[Problem]:
    if (name := fields.get("algorithmName")) in STOPPERS:
        yield from settings.problems(fields, STOPPERS[name].settings, _PATH)
    elif name is not None:
        yield settings.unknown_name(name, list(STOPPERS), _PATH)
