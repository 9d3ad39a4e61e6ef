"""What a framework is told about the place where its job runs."""

from typing import TYPE_CHECKING, Protocol

from muster.frameworks.replicas import Address, Replica

if TYPE_CHECKING:
    from muster.frameworks.job import Job


class Site(Protocol):
    @property
    def shares_host(self) -> bool:
        """Whether all replicas have one network and one file system."""

    def address(self, job: "Job", replica: Replica, *, qualified: bool = False) -> Address:
        """Where a replica listens. A qualified host also resolves from other namespaces."""


class ClusterSite:
    """Each replica is reached through the headless service that has its pod's name."""

    shares_host = False

    def __init__(self, domain: str = "") -> None:
        self._suffix = f".svc.{domain}" if domain else ".svc"

    def address(self, job: "Job", replica: Replica, *, qualified: bool = False) -> Address:
        suffix = f".{job.namespace}{self._suffix}" if qualified else ""
        return Address(job.pod_name(replica) + suffix, job.port(replica.role))
