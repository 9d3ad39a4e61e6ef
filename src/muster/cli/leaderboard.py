"""Trials as rows of a table, and as sentences."""

from collections.abc import Iterable, Sequence
from datetime import timedelta

import click

from muster.backends import clock
from muster.cli.output import paint_state, table
from muster.jobs.status import Status
from muster.objects import dig, named
from muster.times import format_duration, parse_time
from muster.tuning.experiment import Experiment
from muster.tuning.metrics import UNAVAILABLE
from muster.tuning.trial import Trial

_DIGITS = 6
_LONGEST_CAUSE = 160


def metric(trial: Trial, name: str) -> str:
    """The value that counts, as the trial printed it. Empty if there is none yet."""
    entry = named(dig(trial.observation, "metrics"), name) or {}
    values = (entry.get(key, UNAVAILABLE) for key in (trial.objective.strategies[name], "latest"))
    return str(next((value for value in values if value != UNAVAILABLE), ""))


def seconds(trial: Trial) -> int | None:
    if not (began := Status(trial).started_at):
        return None
    ended = trial.status.get("completionTime")
    return int(((parse_time(ended) if ended else clock.now()) - began).total_seconds())


def rows(trials: Sequence[Trial]) -> list[str]:
    """A table of trials of one Experiment."""
    metrics, parameters = trials[0].objective.metric_names, list(trials[0].assignments)
    cells = [
        [
            trial.name,
            paint_state(trial.state),
            *(_short(metric(trial, name)) for name in metrics),
            *(_short(trial.assignments.get(name, "")) for name in parameters),
            format_duration(timedelta(seconds=seconds(trial) or 0)),
            _cause(trial),
        ]
        for trial in trials
    ]
    header = ["TRIAL", "STATE", *metrics, *parameters, "TOOK", "CAUSE"]
    width = None if any(row[-1] for row in cells) else -1
    return table([row[:width] for row in cells], header=header[:width])


def sentence(trial: Trial) -> str:
    """One line about a trial that has ended."""
    values = [(name, metric(trial, name)) for name in trial.objective.metric_names]
    parts = [
        trial.name,
        paint_state(trial.state),
        _pairs(pair for pair in values if pair[1]),
        click.style(f"({_pairs(trial.assignments.items())})", dim=True),
        _cause(trial),
    ]
    return "  ".join(filter(None, parts))


def count(experiment: Experiment, finished: int) -> str:
    return f"{finished}/{experiment.max_trials}" if experiment.max_trials else str(finished)


def _pairs(pairs: Iterable[tuple[str, str]]) -> str:
    return " ".join(f"{name}={_short(value)}" for name, value in pairs)


def _short(value: str) -> str:
    """A long fraction is rounded for the eye. Any other text stays as it is."""
    try:
        return f"{float(value):.{_DIGITS}g}" if "." in value and len(value) > 2 * _DIGITS else value
    except ValueError:
        return value


def _cause(trial: Trial) -> str:
    text = trial.cause.rpartition("First cause: ")[2].removeprefix(f"{trial} ")
    text = " ".join(text.removeprefix("has failed: ").removeprefix("was stopped early: ").split())
    return text if len(text) <= _LONGEST_CAUSE else text[: _LONGEST_CAUSE - 3] + "..."
