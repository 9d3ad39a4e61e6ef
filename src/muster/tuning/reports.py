"""What one line reports, in each of the forms that a trial can write."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from muster.objects import Obj
from muster.times import parse_time
from muster.tuning import filters
from muster.tuning.collector import EVENTS, Collector
from muster.tuning.objective import finite

_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)")


class Report(NamedTuple):
    name: str
    value: str
    time: float
    """Seconds since the epoch, or 0 if the line does not say."""


def reports_in(line: str, collector: Collector, wanted: Collection[str]) -> Iterator[Report]:
    """Every metric in the line. One that goes by several names gets each that is `wanted`."""
    if collector.kind == EVENTS:
        return _in_event(_json_object(line), wanted)
    if collector.format == "JSON":
        return _in_object(_json_object(line))
    return _in_text(line, collector.filters)


def _in_text(line: str, patterns: tuple[str, ...]) -> Iterator[Report]:
    time = _time(line.partition(" ")[0])
    for pattern in patterns:
        for name, value in filters.matches(pattern, line):
            yield Report(name, value, time)


def _in_object(fields: Obj) -> Iterator[Report]:
    stamp = str(fields.pop("timestamp", ""))
    time = finite(stamp) or _time(stamp)
    for name, value in fields.items():
        if isinstance(value, str) and value.strip():
            yield Report(name, value.strip(), time)


def _in_event(event: Obj, wanted: Collection[str]) -> Iterator[Report]:
    """A scalar of an event file, as `muster.backends.metric_files` prints it."""
    if not all(isinstance(event.get(key), str) for key in ("folder", "tag", "value", "time")):
        return
    tag, folder = event["tag"], event["folder"]
    names = [
        name
        for name in wanted
        if name == tag or (name.endswith(f"/{tag}") and f"{folder}/{tag}".endswith(f"/{name}"))
    ]
    for name in names or [tag]:
        yield Report(name, event["value"], finite(event["time"]) or 0)


def _json_object(line: str) -> Obj:
    """With numbers as they were written. Empty if the line is anything else."""
    try:
        parsed: Any = json.loads(line, parse_float=str, parse_int=str, parse_constant=str)
    except (ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}


def _time(text: str) -> float:
    try:
        return parse_time(text).timestamp() if _RFC_3339.fullmatch(text) else 0
    except ValueError:
        return 0
