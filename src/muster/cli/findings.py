"""Findings, for a person or for a program."""

from collections.abc import Sequence
from dataclasses import asdict
from textwrap import indent

import click

from muster.client.lines import printable
from muster.diagnosis.findings import Finding
from muster.objects import Obj

_COLOURS = {"error": "red", "warning": "yellow", "note": "blue"}


def describe(finding: Finding) -> str:
    severity = click.style(f"{finding.severity}:", fg=_COLOURS[finding.severity], bold=True)
    headline = printable(": ".join(filter(None, (finding.where, finding.message))))
    lines = [f"{severity} {headline} {click.style(f'[{finding.code}]', dim=True)}"]
    lines += [f"  {click.style('|', dim=True)} {printable(line)}" for line in finding.evidence]
    if finding.fix:
        fix = indent(printable(finding.fix), "       ").lstrip()
        lines.append(f"  {click.style('fix:', fg='green')} {fix}")
    return "\n".join(lines)


def as_document(findings: Sequence[Finding]) -> Obj:
    return {"findings": [{**asdict(each), "evidence": list(each.evidence)} for each in findings]}


def has_error(findings: Sequence[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)
