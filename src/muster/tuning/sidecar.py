"""Let something outside a trial's container see the metric files that it writes."""

from muster.frameworks.containers import mount_volume
from muster.jobs.overrides import literal
from muster.objects import Obj, named
from muster.tuning.template import pod_templates
from muster.tuning.trial import Trial

NAME = "metrics-logger-and-collector"
"""Katib's SDK reads a trial's log from the container of this name."""

_VOLUME = "muster-metrics"
_POD_UID = "MUSTER_POD_UID"
_SHARED_FIELDS = ("image", "imagePullPolicy", "securityContext")
# A namespace with a quota refuses a container that does not say what it needs.
_RESOURCES = {
    "requests": {"cpu": "10m", "memory": "32Mi"},
    "limits": {"cpu": "500m", "memory": "256Mi"},
}


def add_sidecar(trial: Trial, job: Obj, program: str) -> None:
    """Run `program` beside each primary container, to print what is written to the files."""
    collector = trial.collector
    for spec, primary in _primaries(trial, job):
        if not _mount_at(primary, collector.directory):
            mount_volume(spec, [primary], {"name": _VOLUME, "emptyDir": {}}, collector.directory)
        words = ("python3", "-u", "-c", program, collector.kind, collector.path)
        sidecar = {
            "name": NAME,
            **{key: primary[key] for key in _SHARED_FIELDS if key in primary},
            "command": [literal(word) for word in words],
            "env": primary.get("env", []),  # for a subPathExpr
            "volumeMounts": [_mount_at(primary, collector.directory)],
            "resources": _RESOURCES,
            # Kubernetes ends this kind of container once the others have ended.
            "restartPolicy": "Always",
        }
        spec.setdefault("initContainers", []).append(sidecar)


def add_host_folder(trial: Trial, job: Obj, folder: str) -> bool:
    """Send each pod's files to `folder`/<its uid>, unless the job has a volume there already."""
    directory, primaries = trial.collector.directory, _primaries(trial, job)
    if any(_mount_at(primary, directory) for _, primary in primaries):
        return False
    for spec, primary in primaries:
        mount_volume(spec, [primary], {"name": _VOLUME, "hostPath": {"path": folder}}, directory)
        primary["volumeMounts"][-1]["subPathExpr"] = f"$({_POD_UID})"
        uid = {"fieldRef": {"fieldPath": "metadata.uid"}}
        primary.setdefault("env", []).append({"name": _POD_UID, "valueFrom": uid})
    return True


def has_sidecar(pod: Obj) -> bool:
    return named(pod["spec"].get("initContainers"), NAME) is not None


def _primaries(trial: Trial, job: Obj) -> list[tuple[Obj, Obj]]:
    specs = (pod["spec"] for pod in pod_templates(job))
    pairs = ((spec, named(spec["containers"], trial.primary_container)) for spec in specs)
    return [(spec, primary) for spec, primary in pairs if primary]


def _mount_at(container: Obj, directory: str) -> Obj | None:
    mounts = container.get("volumeMounts") or ()
    return next((each for each in mounts if each["mountPath"].rstrip("/") == directory), None)
