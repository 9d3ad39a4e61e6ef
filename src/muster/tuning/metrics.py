"""A trial's metrics: gathered line by line as it runs, and stored on the Trial."""

import json
import math
import re
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from muster.objects import Obj, annotations_of, dig
from muster.tuning.collector import EVENTS, Collector
from muster.tuning.filters import near_miss_in
from muster.tuning.objective import Objective, finite
from muster.tuning.reports import Report, reports_in
from muster.tuning.series import Series

ANNOTATION = "muster/metrics"
UNAVAILABLE = "unavailable"
MOST_BYTES = 16_000
_VERSION = 1
_MOST_NEAR_MISSES = 3
_MOST_OTHER_NAMES = 10
_LONGEST_TEXT = 160
_LONGEST_NAME = 60
# Colours, and halves of characters that were cut in two.
_NOISE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\ud800-\udfff]")


@dataclass
class _Summary:
    """The extremes and the latest value of a metric, as they were printed."""

    min: str = UNAVAILABLE
    max: str = UNAVAILABLE
    latest: str = UNAVAILABLE
    time: float = -math.inf
    series: Series = field(default_factory=Series)

    def add(self, report: Report) -> None:
        text = report.value[:_LONGEST_TEXT]
        self.series.add(number := finite(text))
        if report.time >= self.time:
            self.latest, self.time = text, report.time
        if number is not None:
            if self.min == UNAVAILABLE or number < float(self.min):
                self.min = text
            if self.max == UNAVAILABLE or number > float(self.max):
                self.max = text


class Metrics:
    def __init__(self, objective: Objective, collector: Collector) -> None:
        self._objective, self._collector = objective, collector
        self._summaries = {name: _Summary() for name in objective.metric_names}
        self.series = {name: summary.series for name, summary in self._summaries.items()}
        self.curve = self.series[objective.name]
        self.near_misses: list[str] = []
        """Until the objective is found: lines that seem to report it, which the filter missed."""
        self.other_names: list[str] = []
        """Until the objective is found: metrics that were reported, and that nobody asked for."""

    @property
    def found(self) -> bool:
        return self.curve.count > 0

    def feed(self, line: str) -> bool:
        """Read a line of the log or the metrics file, and say whether it held a metric."""
        line = _NOISE.sub("", line)
        if not self._may_matter(line):
            return False
        reports = list(reports_in(line, self._collector, self._summaries))
        wanted = [report for report in reports if report.name in self._summaries]
        for report in wanted:
            self._summaries[report.name].add(report)
        if self.found:
            self.near_misses, self.other_names = [], []
        else:
            self._keep_clues(line, reports)
        return bool(wanted)

    def observation(self) -> Obj:
        """A Trial's `status.observation`."""
        metrics = []
        for name, summary in self._summaries.items():
            shown = summary if self.found else _Summary()
            metrics.append(
                {"name": name, "min": shown.min, "max": shown.max, "latest": shown.latest}
            )
        return {"metrics": metrics}

    def encode(self) -> str:
        """The value of `ANNOTATION`. To stay short enough, the last metrics lose their series."""
        series = {name: each.encode() for name, each in self.series.items() if each.count}
        stored = {
            "version": _VERSION,
            "series": series,
            "nearMisses": self.near_misses,
            "otherNames": self.other_names,
        }
        while len(text := json.dumps(stored, separators=(",", ":"))) > MOST_BYTES and series:
            series.popitem()
        return text

    def _may_matter(self, line: str) -> bool:
        """Most of a log does not, and a filter costs many times what this does."""
        collector = self._collector
        if collector.kind == EVENTS or collector.format == "JSON":
            return True
        if any(name in line for name in self._summaries):
            return True
        if self.found:
            return False
        may_report = "=" in line or not collector.has_default_filter
        has_room = len(self.other_names) < _MOST_OTHER_NAMES
        return (may_report and has_room) or self._objective.name.lower() in line.lower()

    def _keep_clues(self, line: str, reports: list[Report]) -> None:
        others = [each.name[:_LONGEST_NAME] for each in reports if each.name not in self._summaries]
        self.other_names = list(dict.fromkeys([*self.other_names, *others]))[:_MOST_OTHER_NAMES]
        if self._collector.kind == EVENTS or len(self.near_misses) >= _MOST_NEAR_MISSES:
            return
        if miss := near_miss_in(line, self._objective.name):
            start = 0 if miss.start < _LONGEST_TEXT // 2 else miss.start
            self.near_misses.append(line[start : start + _LONGEST_TEXT].strip())


class Record(NamedTuple):
    """The metrics that are stored on a Trial."""

    series: dict[str, Series]
    curve: Series
    near_misses: tuple[str, ...] = ()
    other_names: tuple[str, ...] = ()

    @classmethod
    def of(cls, trial: Obj) -> Self:
        """Empty if there are none, or if they are in a form that this version cannot read."""
        try:
            stored = json.loads(annotations_of(trial)[ANNOTATION])
            if stored["version"] != _VERSION:
                return cls({}, Series())
            series = {name: Series.decode(each) for name, each in stored["series"].items()}
            clues = [tuple(map(str, stored[key])) for key in ("nearMisses", "otherNames")]
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError, RecursionError):
            return cls({}, Series())
        objective = dig(trial, "spec", "objective", "objectiveMetricName")
        return cls(series, series.get(objective) or Series(), *clues)
