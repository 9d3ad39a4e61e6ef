"""What `check` and `why` have to say."""

from dataclasses import dataclass
from typing import Self

from muster.manifest.document import Document
from muster.manifest.problems import Problem, Severity


@dataclass(frozen=True, kw_only=True)
class Finding:
    code: str
    severity: Severity
    where: str
    """A place in a file, or an object such as `pod/mnist-worker-0`."""
    message: str
    evidence: tuple[str, ...] = ()
    """Lines quoted from logs, events and statuses."""
    fix: str = ""

    def __str__(self) -> str:
        headline = ": ".join(filter(None, (self.severity, self.where, self.message)))
        lines = [f"{headline} [{self.code}]", *(f"  | {line}" for line in self.evidence)]
        fix = "  fix: " + self.fix.replace("\n", "\n       ")
        return "\n".join([*lines, fix] if self.fix else lines)

    @classmethod
    def of(cls, problem: Problem, document: Document) -> Self:
        return cls(
            code=problem.code,
            severity=problem.severity,
            where=document.where(problem.path),
            message=problem.message,
            fix=problem.fix,
        )
