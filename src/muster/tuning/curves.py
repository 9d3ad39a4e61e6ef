"""Every `name=value` of a log as a curve, in the same little memory however long the log is."""

import math
import re
from typing import NamedTuple

from muster.tuning.filters import VALUE
from muster.tuning.series import Series

STEP_NAMES = ("global_step", "step", "steps", "iteration", "iter", "epoch")
_MOST_NAMES = 200
_MOST_BUCKETS = 400
# Unlike a search's default filter, it tells `train/loss` from `val/loss`, and skips `--flag=1`.
_PAIR = re.compile(rf"(?<![\w./-])([^\W\d][\w./-]{{0,79}}+)[ \t]*+=[ \t]*+({VALUE})")


class Point(NamedTuple):
    report: int
    """Counted from 1."""
    step: float
    value: float


class Curve:
    """Of each run of reports it keeps the lowest and the highest, so that no spike is lost."""

    def __init__(self, axis: str | None) -> None:
        self.axis = axis
        """The name of the step beside each report, for as long as there is one and it grows."""
        self.count = 0
        self.broke_at: Point | None = None
        """The first report that was not a finite number."""
        self._first = self._last = (0, -math.inf, math.nan)
        self._buckets: list[list[tuple[int, float, float]]] = []
        self._width, self._room = 1, 0

    @property
    def last(self) -> Point:
        return Point(*self._last)

    def add(self, value: float, step: float) -> None:
        self.count += 1
        if not self._last[1] < step < math.inf:
            self.axis = None
        self._last = point = (self.count, step, value)
        if not math.isfinite(value):
            self.broke_at = self.broke_at or Point(*point)
        elif self._room:
            self._room -= 1
            bucket = self._buckets[-1]
            if value < bucket[0][2]:
                bucket[0] = point
            elif value > bucket[1][2]:
                bucket[1] = point
        else:
            if len(self._buckets) == _MOST_BUCKETS:
                self._halve()
            elif not self._buckets:
                self._first = point
            self._buckets.append([point, point])
            self._room = self._width - 1

    def points(self) -> list[Point]:
        """In order, the first and the last included."""
        kept = {point for bucket in self._buckets for point in bucket}
        ends = [point for point in (self._first, self._last) if math.isfinite(point[2])]
        return [Point(*point) for point in sorted(kept.union(ends))]

    def _halve(self) -> None:
        pairs = zip(self._buckets[::2], self._buckets[1::2], strict=True)
        merged = (sorted(a + b, key=lambda point: point[2]) for a, b in pairs)
        self._buckets = [[points[0], points[-1]] for points in merged]
        self._width *= 2


class Curves:
    def __init__(self) -> None:
        self.by_name: dict[str, Curve] = {}

    def feed(self, text: str) -> None:
        """Read whole lines, which hold no terminal escapes."""
        for line in text.split("\n") if "=" in text else ():
            if "=" in line:
                self._read(dict(_PAIR.findall(line)))

    def _read(self, pairs: dict[str, str]) -> None:
        for name, value in pairs.items():
            if (curve := self.by_name.get(name)) is None:
                if name in STEP_NAMES or len(self.by_name) == _MOST_NAMES:
                    continue
                axis = next((each for each in STEP_NAMES if each in pairs), None)
                curve = self.by_name[name] = Curve(axis)
            curve.add(float(value), float(pairs.get(curve.axis or "", math.nan)))


class Origin(NamedTuple):
    replica: str
    attempt: int


class Line(NamedTuple):
    replica: str
    attempt: int
    is_past: bool
    """Whether a later attempt has reported the metric as well."""
    x: list[float]
    y: list[float]


class Chart(NamedTuple):
    name: str
    axis: str
    lines: list[Line]
    last: str
    """The latest value of its first line."""
    warning: str


def charts_of(logs: dict[Origin, Curves]) -> list[Chart]:
    """One for each metric, with a line for each log. Real curves come first."""
    by_name: dict[str, dict[Origin, Curve]] = {}
    for origin, curves in logs.items():
        for name, curve in curves.by_name.items():
            by_name.setdefault(name, {})[origin] = curve
    charts = [_chart(name, curves) for name, curves in by_name.items()]
    return sorted(charts, key=lambda chart: not has_shape(chart))


def with_recorded(charts: list[Chart], recorded: dict[str, Series]) -> list[Chart]:
    """A Trial remembers its metrics, though its log is gone or they never were in it."""
    more = []
    for name, series in recorded.items():
        if (points := series.points()) and all(chart.name != name for chart in charts):
            line = Line("recorded", 0, False, [x for x, _ in points], [y for _, y in points])
            more.append(Chart(name, "report", [line], f"{line.y[-1]:.6g}", ""))
    return sorted([*more, *charts], key=lambda chart: not has_shape(chart))


def has_shape(chart: Chart) -> bool:
    """A value that never changes is better shown as a number."""
    return any(len(set(line.y)) > 1 for line in chart.lines)


def _chart(name: str, curves: dict[Origin, Curve]) -> Chart:
    axes = {curve.axis for curve in curves.values()}
    axis = axes.pop() if len(axes) == 1 else None

    def place(point: Point) -> float:
        return point.step if axis else point.report

    def is_past(origin: Origin) -> bool:
        return any(each.replica == origin.replica and each > origin for each in curves)

    lines = [
        Line(*origin, is_past(origin), [*map(place, points)], [point.value for point in points])
        for origin, curve in curves.items()
        if (points := curve.points())
    ]
    broken = (
        f"{origin.replica} reported {point.value} at {axis or 'report'} {place(point):.12g}"
        for origin, curve in curves.items()
        if (point := curve.broke_at)
    )
    last = next(iter(curves.values())).last.value
    return Chart(name, axis or "report", lines, f"{last:.6g}", next(broken, ""))
