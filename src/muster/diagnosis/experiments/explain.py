"""All the rules about a live or finished Experiment. The root cause comes first."""

from collections.abc import Iterator
from dataclasses import replace

from muster.diagnosis.capacity.cluster import Gang, not_checked
from muster.diagnosis.experiments import design, search
from muster.diagnosis.experiments.facts import SearchFacts, manner_of, telling, with_last_words
from muster.diagnosis.experiments.metrics import trial_findings
from muster.diagnosis.experiments.template import about_template
from muster.diagnosis.findings import Finding
from muster.diagnosis.runtime import explain as of_jobs
from muster.diagnosis.runtime.facts import Facts
from muster.diagnosis.runtime.quoting import one_line
from muster.diagnosis.wording import counted
from muster.jobs.admission import is_fatal
from muster.jobs.status import Status
from muster.manifest.document import Document
from muster.manifest.problems import format_path
from muster.tuning import admission
from muster.tuning.experiment import Experiment
from muster.tuning.trial import Trial, TrialState

_GRAVITY = ("error", "warning", "note")
_STATES = {"Created": "is starting", "Succeeded": "has succeeded", "Failed": "has failed"}
# Katib accepts these, and then stalls. Its other limits are not ours, so the rest may be fine.
_STALLING = ("bad-trial-parameter", "wrong-container-name")
_NO_NEWS = ("unexplained", "logs-lost")


def explain(facts: SearchFacts) -> list[Finding]:
    """Nothing, for a healthy search."""
    document = Document(facts.experiment.obj, facts.where)
    experiment, problems = admission.parse(document)
    if not any(map(is_fatal, problems)):
        problems = admission.validate(experiment)
    is_sound = not any(is_fatal(each) and each.code != "missing-reference" for each in problems)
    flaws = [problem for problem in problems if problem.code in _STALLING]
    flaws += design.wrong_direction(experiment) if is_sound else ()
    findings = [
        *search.no_operator(facts),
        *search.interrupted(facts),
        *(Finding.of(flaw, document) for flaw in flaws if flaw.severity == "error"),
        *search.suggester_failed(facts),
        *_of_trials(facts),
        *search.no_numbers(facts),
        *search.exhausted(facts, design.points_in(experiment) if is_sound else None),
        *(Finding.of(flaw, document) for flaw in flaws if flaw.severity != "error"),
    ]
    if not any(finding.severity == "error" for finding in findings):
        findings += [*search.stalled(facts), *search.failed_otherwise(facts)]
    findings.sort(key=lambda finding: _GRAVITY.index(finding.severity))
    unread = [facts.unread, *({**job.cluster.unread, **job.unread} for job in facts.jobs.values())]
    return [*findings, *not_checked({what: why for each in unread for what, why in each.items()})]


def explain_trial(experiment: Experiment, trial: Trial, job: Facts | None) -> list[Finding]:
    """`job` is None if it does not exist yet, or is of a kind that muster does not run itself."""
    found = of_jobs.explain(with_last_words(job, trial)) if job else []
    if trial.state is TrialState.EARLY_STOPPED:  # its job ends as if it had failed
        found = []
    found = [about_template(experiment, each) for each in found if each.code != "not-checked"]
    if job and job.pending:
        gang = Gang.planned(job.job, format_path, {job.role_of(m).name: m.pod for m in job.pending})
        document = Document(experiment.obj, f"experiment/{experiment.name}")
        found += [
            Finding.of(p, document) for p in design.too_parallel(experiment, gang, job.cluster)
        ]
    is_explained = any(each.severity != "note" and each.code not in _NO_NEWS for each in found)
    if trial.state is TrialState.FAILED and not any(map(_is_a_cause, found)):
        quoted = [line for each in found if each.code in _NO_NEWS for line in each.evidence]
        told = replace(_as_told(trial), evidence=tuple(x for x in quoted if trial.name not in x))
        found = [told, *(each for each in found if each.code not in _NO_NEWS)]
    elif trial.state is TrialState.PENDING and trial.cause and not is_explained:
        found.insert(0, _as_told(trial))
    return [*found, *trial_findings(trial)]


def summarise(facts: SearchFacts) -> str:
    state = Status(facts.experiment).state
    counts = {each: len(facts.having(each)) for each in TrialState}
    tally = ", ".join(f"{count} {each}" for each, count in counts.items() if count)
    summary = f"{facts.experiment} {_STATES.get(state, f'is {state.lower()}')}"
    return f"{summary} (trials: {tally})" if tally else summary


def _of_trials(facts: SearchFacts) -> Iterator[Finding]:
    """Each kind of trouble once, with the number of trials that it has befallen."""
    said: set[str] = set()
    some_work = (
        bool(facts.having(TrialState.SUCCEEDED)) and Status(facts.experiment).state != "Failed"
    )
    for trial in sorted(telling(facts.trials), key=lambda trial: not trial.finished):
        found = explain_trial(facts.experiment, trial, facts.jobs.get(trial.name))
        failed = trial.state is TrialState.FAILED
        alike = [t for t in facts.having(trial.state) if manner_of(t) == manner_of(trial)]
        for position, finding in enumerate(found):
            is_cause = trial.finished and finding.severity == "error"
            if finding.code in said and not (failed and position == 0):
                continue
            if is_cause and len(alike) > 1:
                others = counted(len(alike) - 1, "other trial")
                finding = replace(finding, message=f"{finding.message} (and so for {others})")
            # A search expects some of its points to fail.
            yield replace(finding, severity="warning") if is_cause and some_work else finding
        said |= {finding.code for finding in found}


def _is_a_cause(finding: Finding) -> bool:
    return finding.severity == "error" and finding.code not in _NO_NEWS


def _as_told(trial: Trial) -> Finding:
    """The Trial's own account, where no rule has a better one."""
    where, message = (
        f"trial/{trial.name}",
        one_line(trial.cause).removeprefix(f"{trial} has failed: "),
    )
    if not trial.finished:
        fix = "it starts by itself once that is put right"
        return Finding(
            code="trial-waiting", severity="warning", where=where, message=message, fix=fix
        )
    fix = f"read its log: muster logs {trial.name}"
    if not trial.retains_job:
        fix += ". With `retain: true` in the trialTemplate, its pods are kept too"
    return Finding(code="trial-failed", severity="error", where=where, message=message, fix=fix)
