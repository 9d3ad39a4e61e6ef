"""What is found about one trial's job, put as a finding about the Experiment that made it."""

import re
from dataclasses import replace

from muster.diagnosis.findings import Finding
from muster.manifest.problems import FieldPath, format_path
from muster.tuning.experiment import INLINE, Experiment

_EDITED_PLACE = re.compile(r"((?:\. Under|^and under) )(?=\S+:?$)", re.MULTILINE)


def path_in_experiment(path: FieldPath) -> FieldPath:
    """Where a field of a trial's job comes from."""
    return path if path in ((), ("kind",), ("metadata", "namespace")) else (*INLINE, *path)


def about_template(experiment: Experiment, finding: Finding) -> Finding:
    """The job is not the user's to edit, so the fix has to name the template."""
    inline = "trialSpec" in experiment.template
    prefix = f"{format_path(INLINE)}." if inline else "the ConfigMap's template, at "
    return replace(finding, fix=_EDITED_PLACE.sub(rf"\1{prefix}", finding.fix))
