"""A scripted API server, for the faults that a real one cannot be made to show."""

import json
from collections import deque

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from muster.backends.kubernetes.backend import KubernetesBackend


class Script:
    """Answers each request with the next step: a document, a response, or a handler."""

    def __init__(self):
        self.url = None
        self.requests = []
        self.otherwise = None
        self._steps = deque()

    def then(self, *steps):
        self._steps += steps

    async def answer(self, request):
        self.requests.append(request)
        step = self._steps.popleft() if self._steps else self.otherwise
        if callable(step):
            step = await step(request)
        return web.json_response(step) if isinstance(step, dict) else step

    def asked(self, parameter):
        return [request.query.get(parameter) for request in self.requests]

    @staticmethod
    def failure(code, message="", headers=None, **fields):
        status = {"kind": "Status", "message": message, **fields}
        return web.json_response(status, status=code, headers=headers)


@pytest.fixture
async def server():
    script = Script()
    async with RawTestServer(script.answer) as running:
        script.url = f"http://127.0.0.1:{running.port}"
        yield script


@pytest.fixture
def kubeconfig(server, tmp_path):
    def kubeconfig(name="test", *, user=None, **cluster):
        context = {"cluster": name, "user": name, "namespace": f"{name}-space"}
        config = {
            "current-context": name,
            "contexts": [{"name": name, "context": context}],
            "clusters": [{"name": name, "cluster": {"server": server.url, **cluster}}],
            "users": [{"name": name, "user": user or {"token": "sesame"}}],
        }
        (tmp_path / name).write_text(json.dumps(config))
        return str(tmp_path / name)

    return kubeconfig


@pytest.fixture
async def backend(kubeconfig):
    async with KubernetesBackend.connect(kubeconfig(), None) as backend:
        yield backend
