from pathlib import Path

import pytest


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.frameworks)


@pytest.fixture(params=["local", "k8s"])
def muster(request):
    """Each backend in turn, without the mark that would have the cluster suite run these too."""
    return request.getfixturevalue(request.param)
