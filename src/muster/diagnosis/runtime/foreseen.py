"""What `check` would have said of the manifest, where that bears on the run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from muster.diagnosis.findings import Finding
from muster.diagnosis.preflight.rules import review
from muster.diagnosis.runtime.facts import Facts
from muster.diagnosis.runtime.lone_pod import LonePod
from muster.diagnosis.runtime.quoting import quote
from muster.jobs import admission
from muster.manifest.document import Document
from muster.manifest.problems import Problem

_SHARPER_FIX = ("rendezvous-timeout", "mpi-slots", "mpi-ssh", "gpu-idle")
"""The run shows that it happened, and the manifest which line is at fault."""


def with_manifest(facts: Facts, findings: Sequence[Finding]) -> Iterator[Finding]:
    problems = {problem.code: problem for problem in reversed(_problems(facts))}
    for finding in findings:
        if (problem := problems.pop(finding.code, None)) and finding.code in _SHARPER_FIX:
            evidence = (*finding.evidence, *quote("manifest", problem.message))
            finding = replace(finding, evidence=evidence, fix=problem.fix)
        yield finding
    if facts.has_gpus and (facts.running or facts.status.state == "Succeeded"):
        # A GPU that was seen at work is not idle, whatever the manifest suggests.
        suspected = ["gpu-not-requested", *([] if any(facts.gpus.values()) else ["gpu-idle"])]
        for problem in filter(None, map(problems.get, suspected)):
            yield Finding.of(problem, Document(facts.job.obj, facts.where))


def _problems(facts: Facts) -> list[Problem]:
    if isinstance(facts.job, LonePod):
        return []
    job, faults = admission.parse(Document(facts.job.obj, ""))
    if any(map(admission.is_fatal, faults)) or any(
        map(admission.is_fatal, admission.validate(job))
    ):
        return []
    return review(job, for_cluster=not facts.local)
