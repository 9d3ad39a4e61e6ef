import os

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")
pytest_plugins = [
    "tests.support.cluster",
    "tests.support.operator",
    "tests.support.command",
    "tests.support.storage",
]

# No test may find the developer's own cluster, settings or cloud account.
for variable in ("MUSTER_ON", "MUSTER_HOME", "KUBERNETES_SERVICE_HOST", "CUDA_VISIBLE_DEVICES"):
    os.environ.pop(variable, None)
os.environ.update(KUBECONFIG=os.devnull, AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        backends = {backend for mark in item.iter_markers("slow_on") for backend in mark.args}
        if backends and backends.intersection(item.callspec.id.split("-")):
            item.add_marker(pytest.mark.slow)
