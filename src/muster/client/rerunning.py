"""A run that exists, as the manifest and wishes that would start it again."""

import os
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from muster.backends.local.run_options import RunOptions
from muster.client.submission import Wishes, unique_name
from muster.client.target import Target
from muster.errors import Forbidden, InvalidInput, NotFound
from muster.frameworks.job import Job
from muster.jobs.overrides import secret_name
from muster.jobs.references import references
from muster.manifest.document import Document
from muster.objects import dig
from muster.resources import CONFIG_MAP, SECRET

_LONGEST_STEM = 40


async def again(
    target: Target, job: Job, wishes: Wishes, *, in_its_place: bool
) -> tuple[list[Document], Wishes]:
    stem = job.name[:_LONGEST_STEM].rstrip("-")
    name = wishes.name or (job.name if in_its_place else unique_name(f"{stem}-"))
    secrets = list(dict.fromkeys([*_secret_variables(job), *wishes.overrides.secrets]))
    if unset := [variable for variable in secrets if variable not in os.environ]:
        raise InvalidInput(f"{job} ran with --secret {unset[0]}\n  fix: export {unset[0]} again")
    overrides = replace(wishes.overrides, secrets=secrets)
    wishes = replace(wishes, name=name, namespace=job.namespace, overrides=overrides)
    if target.is_local:
        before = RunOptions.of(job)
        code = wishes.code or Path(before.directory)
        wishes = replace(wishes, code=code, mounts={**before.mounts, **wishes.mounts})
    obj = deepcopy(job.obj)
    dig(obj, *job.policy_path, default={}).pop("suspend", None)
    return [Document(obj, str(job)), *await _companions(target, job)], wishes


def _secret_variables(job: Job) -> list[str]:
    entries = (entry for role in job.roles for entry in job.container_of(role).get("env") or ())
    return [
        entry["name"]
        for entry in entries
        if dig(entry, "valueFrom", "secretKeyRef", "name") == secret_name(job.name)
    ]


async def _companions(target: Target, job: Job) -> list[Document]:
    """What came with the job would go with it, and the new job needs it too."""
    wanted = {(each.kind, each.name) for role in job.roles.values() for each in references(role)}
    wanted.discard((SECRET.kind, secret_name(job.name)))
    documents = []
    for resource in (CONFIG_MAP, SECRET):
        for name in sorted(name for kind, name in wanted if kind == resource.kind):
            with suppress(NotFound, Forbidden):
                obj = await target.backend.get(resource, job.namespace, name)
                if job.owns(obj):
                    documents.append(Document(obj, f"{resource.kind} {name}"))
    return documents
