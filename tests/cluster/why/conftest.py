import json

import pytest


@pytest.fixture
def gpu(cluster, namespace):
    """The name of a device that one node has one of, and that no other test knows."""
    name, node = f"{namespace}.example.com/gpu", cluster.get("nodes")[-1]["metadata"]["name"]

    def offer(amount):
        patch = {"status": {"capacity": {name: amount}, "allocatable": {name: amount}}}
        flags = ["--subresource=status", "--type=merge", "--patch", json.dumps(patch)]
        cluster.kubectl("patch", "node", node, *flags)

    offer("1")
    yield name
    offer(None)


@pytest.fixture
def create(cluster, namespace):
    """Submit as kubectl does, with no check."""

    def create(*objs):
        bundle = json.dumps({"apiVersion": "v1", "kind": "List", "items": objs})
        cluster.kubectl("create", "--namespace", namespace, "-f", "-", stdin=bundle)

    return create
