"""Roles, their replicas, and where replicas can be reached."""

from typing import NamedTuple

from muster.manifest.problems import FieldPath
from muster.objects import Obj


class Replica(NamedTuple):
    role: str
    ordinal: int

    @property
    def name(self) -> str:
        return f"{self.role.lower()}-{self.ordinal}"


class Role(NamedTuple):
    name: str
    size: int
    restart_policy: str
    template: Obj
    path: FieldPath
    """Where the manifest describes the role: the object that holds `template`."""

    @property
    def pod_path(self) -> FieldPath:
        return (*self.path, "template", "spec")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"
