"""Who can see the dashboard, and what it says when it cannot be had."""

import json
import signal
import socket
from http.client import HTTPConnection
from urllib.parse import urlsplit

from playwright.sync_api import expect

from tests.support.browser import (
    dashboard,
    link_of,
)
from tests.support.waiting import wait_until


def ask(link, path, *, method="GET", **headers):
    address = urlsplit(link)
    token = address.fragment.removeprefix("token=")
    connection = HTTPConnection(address.netloc)
    connection.request(method, path, headers={"Authorization": f"Bearer {token}", **headers})
    with connection.getresponse() as response:
        return response.status, response.read().decode(), response.headers


def test_it_answers_only_reads_from_loopback_with_the_token(local):
    local("run", "--name", "j", "--", "echo", "hello")
    server = dashboard(local)
    link = link_of(server)
    logs = "/api/runs/default/pytorchjob/j/logs"
    [log] = json.loads(ask(link, logs)[1])["logs"]
    statuses = [
        (200, "/api/runs", {}),
        (200, "/api/runs", {"Host": "localhost:9999"}),  # as through `ssh -L`
        (200, "/", {"Authorization": ""}),
        (401, "/api/runs", {"Authorization": ""}),
        (401, logs, {"Authorization": "Bearer é"}),
        (403, "/api/runs", {"Host": "localhost.example.com"}),
        (403, "/", {"Host": "example.com"}),
        (405, "/api/runs/default/pytorchjob/j", {"method": "DELETE"}),
        (404, "/js/../../server.py", {}),
        (404, "/api/runs/default/secret/j", {}),
        (400, "/api/runs/default/pytorchjob/j/trials", {}),
        (200, f"{logs}/pages?log={log['id']}&at=after:99999", {}),
        (400, f"{logs}/pages?log={log['id']}&at=after:-1", {}),
        (400, f"{logs}/search?log={log['id']}&for=", {}),
        (404, f"{logs}/pages?log=../{log['id']}&at=end", {}),
    ]
    assert [(ask(link, path, **how)[0], path, how) for _, path, how in statuses] == statuses
    headers = ask(link, "/")[2]
    assert "default-src 'none'; script-src 'self';" in headers["Content-Security-Policy"]
    assert headers["Referrer-Policy"] == "no-referrer"

    port = urlsplit(link).port
    with socket.socket() as probe:  # this would fail if it listened on every address
        probe.bind(("127.0.0.2", port))
    assert "address already in use" in local("ui", "--port", str(port), code=2).stderr
    server.finish(send=signal.SIGTERM, code=130)
    assert link.partition("=")[2] not in server.stderr


def test_the_key_and_the_server_come_and_go(local, visitor, tmp_path):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        cluster = dashboard(local, "--on", "k8s", env=kubeconfig_for(silent, tmp_path))
        opener = tmp_path / "browser"
        opener.write_text(
            f'#!/bin/sh\necho "$1" > {tmp_path}/new && mv {tmp_path}/new {tmp_path}/opened'
        )
        opener.chmod(0o700)
        server = local.start(
            "ui", "--port", "0", env={"BROWSER": str(opener), "TMPDIR": str(tmp_path)}
        )
        visitor.excused += ["401", "503", "ERR_CONNECTION", "ERR_EMPTY_RESPONSE"]
        other = visitor.open(link_of(cluster), visitor.page.context.new_page())

        address, _, token = link_of(server).partition("#token=")
        page = visitor.open(f"{address}#token=stale")
        expect(page.get_by_text("Open the link that muster printed")).to_be_visible()
        wait_until((tmp_path / "opened").exists)
        argument = (tmp_path / "opened").read_text().strip()
        assert token not in argument
        page.goto(argument, wait_until="commit")
        expect(page.get_by_text("No runs yet")).to_be_visible()
        assert page.url == f"{address}#/"

        background = "getComputedStyle(document.body).backgroundColor"
        light = page.evaluate(background)
        page.get_by_role("button", name="Dark theme").press("Enter")
        page.reload()
        expect(page.get_by_text("No runs yet")).to_be_visible()
        assert page.evaluate(background) != light

        server.finish(send=signal.SIGTERM, code=130)
        expect(page.get_by_role("alert")).to_contain_text("server is not answering")
        expect(other.get_by_text("The runs cannot be reached")).to_be_visible()
        expect(other.locator(".notice")).to_contain_text(f"127.0.0.1:{silent.getsockname()[1]}")
    assert page.context.cookies() == []
    for request in visitor.requests:
        assert token not in request.url.partition("#")[0] + request.headers.get("referer", "")


def kubeconfig_for(server, folder):
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "clusters": [
            {"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.getsockname()[1]}"}}
        ],
        "users": [{"name": "c", "user": {"token": "unused"}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    return {"KUBECONFIG": str(folder / "kubeconfig")}
