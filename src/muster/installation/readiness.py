"""Whether what was installed works yet, and if not, why."""

from typing import NamedTuple

from muster.objects import Obj, condition, dig, holds, is_deleting, name_of

_HOPELESS = {
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "ErrImageNeverPull",
    "ImagePullBackOff",
    "InvalidImageName",
}
_LAST_LINES = 5


class Holdup(NamedTuple):
    reason: str
    hopeless: bool = False
    """Waiting longer will not help."""


def definition_holdup(crd: Obj) -> Holdup | None:
    if is_deleting(crd):
        return Holdup(f"{name_of(crd)} is being deleted", hopeless=True)
    if dig(names := condition(crd, "NamesAccepted"), "status") == "False":
        return Holdup(f"{name_of(crd)} was not accepted: {dig(names, 'message')}", hopeless=True)
    return None if holds(crd, "Established") else Holdup(f"{name_of(crd)} is not established")


def operator_holdup(deployment: Obj, pods: list[Obj]) -> Holdup | None:
    status, wanted = deployment.get("status") or {}, deployment["spec"]["replicas"]
    if status.get("observedGeneration", 0) < deployment["metadata"]["generation"]:
        return Holdup("Kubernetes has not acted on its Deployment")
    counts = ("replicas", "updatedReplicas", "availableReplicas")
    if all(status.get(count, 0) == wanted for count in counts):
        return None
    if holds(deployment, "ReplicaFailure"):
        return Holdup(dig(condition(deployment, "ReplicaFailure"), "message"))
    image = image_of(deployment["spec"]["template"])
    current = [pod for pod in pods if image_of(pod) == image and not is_deleting(pod)]
    unready = next((pod for pod in current if not holds(pod, "Ready")), None)
    return _pod_holdup(unready) if unready else Holdup("its Deployment is still rolling out")


def image_of(pod: Obj) -> str:
    return str(pod["spec"]["containers"][0]["image"])


def _pod_holdup(pod: Obj) -> Holdup:
    subject = f"pod {name_of(pod)}"
    if dig(scheduled := condition(pod, "PodScheduled"), "status") == "False":
        return Holdup(f"{subject} fits no node: {dig(scheduled, 'message')}")
    container = dig(pod, "status", "containerStatuses", 0, default={})
    waiting = dig(container, "state", "waiting", default={})
    hopeless = waiting.get("reason") in _HOPELESS
    ended = dig(container, "state", "terminated") or dig(container, "lastState", "terminated")
    if ended:
        words = "\n  ".join(ended.get("message", "").splitlines()[-_LAST_LINES:])
        crashes = hopeless or container.get("restartCount", 0) > 0
        return Holdup(f"{subject} exited with code {ended['exitCode']}\n  {words}".strip(), crashes)
    if waiting:
        words = ": ".join(filter(None, (waiting.get("reason"), waiting.get("message"))))
        return Holdup(f"{subject} cannot start: {words}", hopeless)
    return Holdup(f"{subject} {'fails its readiness probe' if container else 'has not started'}")
