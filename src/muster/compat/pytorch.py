"""`PyTorchJobClient` of kubeflow-training 1.4."""

from typing import Any

from kubeflow.training import PyTorchJobClient as Original

from muster.compat.apis import Apis


class PyTorchJobClient(Original):  # type: ignore[misc]
    def __init__(
        self,
        config_file: str | None = None,
        context: str | None = None,
        client_configuration: object = None,
        persist_config: bool = True,
    ) -> None:
        self.custom_api = self.core_api = Apis(config_file, context, client_configuration)

    def get(
        self,
        name: str | None = None,
        namespace: str | None = None,
        watch: bool = False,
        timeout_seconds: int = 600,
    ) -> Any:
        if watch and not name:
            raise ValueError("watching every job is not supported: name one")
        if watch:
            return self.wait_for_job(name, namespace, timeout_seconds=timeout_seconds)
        return super().get(name, namespace)

    def wait_for_job(
        self,
        name: str | None,
        namespace: str | None = None,
        watch: bool = False,  # the original's watch would go to a cluster
        timeout_seconds: int = 600,
        polling_interval: float = 1,
        status_callback: Any = None,
    ) -> Any:
        return super().wait_for_job(
            name, namespace, False, timeout_seconds, polling_interval, status_callback
        )
