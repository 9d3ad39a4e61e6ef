"""A trial whose objective is not heard, though it may well have been said."""

import difflib
from collections.abc import Sequence

from muster.diagnosis.findings import Finding
from muster.diagnosis.fixes import edit
from muster.tuning.collector import EVENTS, FILE, FILTERS_PATH
from muster.tuning.filters import filter_for, near_miss_in
from muster.tuning.metrics import Record
from muster.tuning.trial import Trial, TrialState

_OBJECTIVE = ("spec", "objective")
_FILE = ("spec", "metricsCollectorSpec", "source", "fileSystemPath")


def trial_findings(trial: Trial) -> list[Finding]:
    """While the trial runs, only a line that looks like its objective is worth a word."""
    unheard = trial.state is TrialState.METRICS_UNAVAILABLE
    if trial.finished and not unheard:
        return []
    record = Record.of(trial.obj)
    if not (diagnosis := _misprinted(trial, record) or (unheard and _absent(trial, record))):
        return []
    message, fix = diagnosis
    evidence = record.near_misses or (trial.cause,)
    return [
        Finding(
            code="metric-not-found",
            severity="error" if unheard else "warning",
            where=f"trial/{trial.name}",
            message=message,
            evidence=tuple(evidence),
            fix=fix,
        )
    ]


def use_filters(advice: str, patterns: Sequence[str]) -> str:
    *path, field = FILTERS_PATH
    return edit(advice, tuple(path), {field: list(patterns)})


def _misprinted(trial: Trial, record: Record) -> tuple[str, str] | None:
    name, collector = trial.objective.name, trial.collector
    if not (miss := next(filter(None, (near_miss_in(x, name) for x in record.near_misses)), None)):
        return None
    printed = f"the trial reports `{miss.name}{miss.between}{miss.value}`"
    names = [miss.name, *trial.objective.metric_names[1:]]
    fixes = []
    if miss.name != name:
        fixes.append(edit("spell it the same", _OBJECTIVE, {"objectiveMetricName": miss.name}))
    if collector.format == "JSON":
        message = f"{printed}, but not as the key {name} of a line that is one JSON object"
        return message, "\nAnd ".join(fixes) or f'write lines like {{"{name}": {miss.value}}}'
    if miss.name in record.other_names:
        return f"{printed}, and the objective is spelled {name}", fixes[0]
    kept = () if collector.has_default_filter else collector.filters
    advice = "add a filter that matches it"
    fixes.append(use_filters(advice, [*kept, filter_for(names, miss.between)]))
    verdict = f"which none of the filters takes for {name}"
    if collector.has_default_filter:
        verdict = f"and the default filter wants `{name}={miss.value}`"
    return f"{printed}, {verdict}", "\nAnd ".join(fixes)


def _absent(trial: Trial, record: Record) -> tuple[str, str]:
    name, collector = trial.objective.name, trial.collector
    message = f"the trial ended well, but never reported {name}"
    if others := record.other_names:
        message += f", only {', '.join(others)}"
        alike = [other for other in others if other in name or name in other]
        if meant := difflib.get_close_matches(name, others, n=1) or alike:
            advice = "if that is the one, name it"
            return message, edit(advice, _OBJECTIVE, {"objectiveMetricName": meant[0]})
        return message, "report it too, or make one of those the objectiveMetricName"
    if collector.kind in (FILE, EVENTS):
        fix = f"have the trial write there, or correct {'.'.join(_FILE)}.path"
        return f"{message} in {collector.path}", fix
    fix = f"print a line like `{name}=0.9`" if collector.has_default_filter else "print it"
    if trial.spec.get("primaryPodLabels"):
        labels = ",".join(f"{key}={value}" for key, value in trial.spec["primaryPodLabels"].items())
        fix += f" in the pod labelled {labels}, or set primaryPodLabels to the one that does"
    return message, fix
