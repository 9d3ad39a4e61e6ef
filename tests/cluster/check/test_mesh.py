"""Containers that a cluster adds, by a real admission webhook that acts as Istio's does."""

import base64
import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.checking import check, mended, runs_cleanly, verdicts
from tests.support.manifests import batch_job
from tests.support.needs import need
from tests.support.waiting import wait_until


class Injector(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        image = request["object"]["spec"]["containers"][0]["image"]
        proxy = {"name": "istio-proxy", "image": image, "command": ["sleep", "600"]}
        patch = json.dumps([{"op": "add", "path": "/spec/containers/-", "value": proxy}])
        answer = {"patchType": "JSONPatch", "patch": base64.b64encode(patch.encode()).decode()}
        review["response"] = {"uid": request["uid"], "allowed": True, **answer}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())


@pytest.fixture
def mesh(cluster, namespace, tmp_path):
    need(cluster.lab, "a lab, whose API server can reach this process")
    certificate, key = tmp_path / "tls.crt", tmp_path / "tls.key"
    request = "openssl req -x509 -nodes -newkey ed25519 -subj /CN=mesh -addext"
    files = ["subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Injector) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        cluster.apply(injection(namespace, server.server_port, certificate.read_bytes()))
        probe = ("run", "probe", "--image=x", "--dry-run=server", "-o", "json", "-n", namespace)
        try:
            wait_until(lambda: "istio-proxy" in cluster.kubectl(*probe))
            yield
        finally:
            cluster.kubectl("delete", "mutatingwebhookconfiguration", namespace)
            server.shutdown()


def injection(namespace, port, certificate):
    opt_out = {"key": "sidecar.istio.io/inject", "operator": "NotIn", "values": ["false"]}
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    hook = {
        "name": "mesh.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {
            "url": f"https://127.0.0.1:{port}/",
            "caBundle": base64.b64encode(certificate).decode(),
        },
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "objectSelector": {"matchExpressions": [opt_out]},
        "rules": [{**pods, "operations": ["CREATE"]}],
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": namespace},
        "webhooks": [hook],
    }


def test_an_injected_proxy(k8s, job, mesh):
    gang, alone = (
        job(2),
        batch_job(name="alone", container={"image": k8s.image, "command": ["true"]}),
    )

    [blocks_peers], [blocks_exit] = check(k8s, gang), check(k8s, alone)

    assert verdicts([blocks_peers, blocks_exit]) == [
        ("warning", "mesh-blocks-peers"),
        ("warning", "sidecar-blocks-exit"),
    ]
    runs_cleanly(k8s, mended(gang, blocks_peers), mended(alone, blocks_exit))
