import pytest

from tests.support.manifests import pytorch_job


@pytest.fixture
def job(cluster):
    """Builds a job of Workers that end at once."""

    def build(workers=1, *, pod=None, **container):
        main = {"image": cluster.image, "command": ["true"], **container}
        return pytorch_job(master=False, workers=workers, container=main, pod=pod)

    return build
