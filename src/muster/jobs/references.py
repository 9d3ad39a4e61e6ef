"""The objects that a role's pods cannot start without."""

from collections.abc import Iterator
from typing import NamedTuple

from muster.frameworks.replicas import Role
from muster.manifest.problems import FieldPath
from muster.objects import Obj, dig
from muster.resources import CLAIM, CONFIG_MAP, SECRET

_KINDS = {
    "configMap": CONFIG_MAP.kind,
    "configMapKeyRef": CONFIG_MAP.kind,
    "configMapRef": CONFIG_MAP.kind,
    "persistentVolumeClaim": CLAIM.kind,
    "secret": SECRET.kind,
    "secretKeyRef": SECRET.kind,
    "secretRef": SECRET.kind,
}


class Reference(NamedTuple):
    kind: str
    name: str
    path: FieldPath


def references(role: Role) -> Iterator[Reference]:
    for path, holder in _holders(role):
        for field, kind in _KINDS.items():
            target = holder.get(field)
            if target and not target.get("optional"):
                name = target.get("name") or target.get("secretName") or target.get("claimName", "")
                yield Reference(kind, name, (*path, field))


def pull_secrets(role: Role) -> Iterator[Reference]:
    for position, entry in enumerate(dig(role.template, "spec", "imagePullSecrets", default=())):
        path = (*role.pod_path, "imagePullSecrets", position)
        yield Reference(SECRET.kind, entry.get("name", ""), path)


def keys_wanted(job: Obj, reference: Reference) -> list[str]:
    """The keys that must be in the ConfigMap or Secret."""
    target = dig(job, *reference.path)
    return [target["key"]] if "key" in target else [item["key"] for item in target.get("items", ())]


def _holders(role: Role) -> Iterator[tuple[FieldPath, Obj]]:
    for position, volume in enumerate(dig(role.template, "spec", "volumes", default=())):
        path: FieldPath = (*role.pod_path, "volumes", position)
        yield path, volume
        for number, source in enumerate(dig(volume, "projected", "sources", default=())):
            yield (*path, "projected", "sources", number), source
    for path, container in role.containers():
        for number, bulk in enumerate(container.get("envFrom") or ()):
            yield (*path, "envFrom", number), bulk
        for number, entry in enumerate(container.get("env") or ()):
            yield (*path, "env", number, "valueFrom"), entry.get("valueFrom") or {}
