"""What is wrong with a submission, found before anything is created."""

from muster.client.submission import Submission
from muster.client.target import Target
from muster.diagnosis.findings import Finding


async def check(target: Target, submission: Submission) -> list[Finding]:
    return [*submission.findings, *(await target.review(submission) if submission.is_sound else ())]


async def admit(target: Target, submission: Submission) -> list[Finding]:
    """The part of `check` that `--no-check` cannot skip."""
    if not submission.is_sound:
        return [finding for finding in submission.findings if finding.severity == "error"]
    return await target.review(submission)
