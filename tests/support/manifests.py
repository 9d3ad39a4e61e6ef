"""Small manifests, built as plain objects."""

IMAGE = "example.com/trainer"


def role(container, *, replicas=1, restart="Never", **pod_spec):
    spec = {**pod_spec, "containers": [container, *pod_spec.get("containers", ())]}
    return {"replicas": replicas, "restartPolicy": restart, "template": {"spec": spec}}


def kubeflow_job(kind, specs_key, roles, *, name="j", annotations=None, policy=None, **spec):
    return {
        "apiVersion": "kubeflow.org/v1",
        "kind": kind,
        "metadata": {"name": name, **({"annotations": annotations} if annotations else {})},
        "spec": {specs_key: roles, "runPolicy": policy or {}, **spec},
    }


def pytorch_job(*, master=True, workers=1, restart="Never", container=None, pod=None, **fields):
    def replicas(count):
        main = {"name": "pytorch", "image": IMAGE, "command": ["train"], **(container or {})}
        return role(main, replicas=count, restart=restart, **(pod or {}))

    sizes = {"Master": int(master), "Worker": workers}
    roles = {name: replicas(size) for name, size in sizes.items() if size}
    return kubeflow_job("PyTorchJob", "pytorchReplicaSpecs", roles, **fields)


def tf_job(sizes, *, restart="Never", **fields):
    main = {"name": "tensorflow", "image": IMAGE, "command": ["train"]}
    roles = {name: role({**main}, replicas=size, restart=restart) for name, size in sizes.items()}
    return kubeflow_job("TFJob", "tfReplicaSpecs", roles, **fields)


def batch_job(*, name="j", container=None, **spec):
    main = {"name": "main", "image": IMAGE, "command": ["work"], **(container or {})}
    template = {"spec": {"restartPolicy": "Never", "containers": [main]}}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {"template": template, **spec},
    }


def volume_at(path, source, **mount):
    """The arguments of `pytorch_job` that mount one volume, named `data`."""
    return {
        "container": {"volumeMounts": [{"name": "data", "mountPath": str(path), **mount}]},
        "pod": {"volumes": [{"name": "data", **source}]},
    }


def claim_at(path, **mount):
    return volume_at(path, {"persistentVolumeClaim": {"claimName": "files"}}, **mount)
