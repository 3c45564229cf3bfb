"""What stands between a client and its server."""

import json
import select
import socket
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import skyplan
from skyplan_schemas.remote import PROTOCOL, PROTOCOL_HEADER
from tests.support.fake_api import loopback_certificate

LOCAL = {"resources": {"infra": "local"}}


@contextmanager
def answering(answer):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        do_GET = do_POST = do_CONNECT = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("status", "headers", "said"),
    [
        (200, {PROTOCOL_HEADER: PROTOCOL + 1}, "Upgrade skyplan on this machine"),
        (400, {PROTOCOL_HEADER: PROTOCOL - 1}, "upgrade the server"),
        (200, {"Content-Type": "text/html"}, "does not answer as a skyplan server"),
        (302, {"Location": "/elsewhere"}, "/elsewhere"),
        (413, {}, ".skyignore"),
        (429, {"Retry-After": 3600}, "try again"),
        (502, {}, "Bad Gateway"),
    ],
)
def test_an_answer_that_is_not_the_servers_own_is_explained(workspace, monkeypatch, status, headers, said):
    def answer(request):
        request.rfile.read(int(request.headers.get("Content-Length", 0)))
        request.send_response(status)
        for name, value in {**headers, "Content-Length": 0}.items():
            request.send_header(name, str(value))
        request.end_headers()

    monkeypatch.setenv("SKYPLAN_TOKEN", "skyplan_x")
    with answering(answer) as url:
        workspace.spec({"backend": {"server": url, "workspace": "ml"}}, box=LOCAL)
        for command in ("status", "plan"):
            assert said in workspace.run(command, status=1).err


def test_with_no_server_the_spec_still_validates_and_nothing_runs_here(workspace, monkeypatch):
    backend = {"server": "http://127.0.0.1:9", "workspace": "ml"}
    workspace.write(json.dumps({"project": "demo", "backend": backend, "clusters": {"box": LOCAL}}))
    workspace.run("validate")
    assert "skyplan login" in workspace.run("status", status=1).err
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm first"
    subprocess.run(commit, shell=True, cwd=workspace.folder, check=True)
    assert workspace.actions("--base", "HEAD") == {}
    monkeypatch.setenv("SKYPLAN_TOKEN", "skyplan_x")
    for words in (["status"], ["apply", "-y"]):
        assert (
            "cannot reach the server at http://127.0.0.1:9: Connection refused" in workspace.run(*words, status=1).err
        )
    with pytest.raises(skyplan.SkyplanError, match="Use the `skyplan` command"):
        skyplan.plan(skyplan.load(workspace.folder))
    assert not (workspace.folder / ".skyplan").exists()


def test_a_private_authority_and_a_proxy_are_named_as_for_other_tools(serve, workspace, monkeypatch, tmp_path):
    certificate = loopback_certificate(tmp_path)
    server, tunnels = serve("--tls-cert", certificate, "--tls-key", certificate), []
    workspace.spec({"backend": server.backend}, box=LOCAL)

    def tunnel(request):
        tunnels.append(request.path)
        request.close_connection = True
        with socket.create_connection(("127.0.0.1", int(server.port))) as onward:
            request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {onward: request.connection, request.connection: onward}
            while data := (ready := select.select(other, [], [])[0][0]).recv(2**16):
                other[ready].sendall(data)

    def both(status):
        return [workspace.run(*words, status=status).err for words in (["status"], ["runs", "list"])]

    assert all("is not trusted" in said and "SSL_CERT_FILE" in said for said in both(1))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
    with answering(tunnel) as proxy:
        for name, value in {"https_proxy": proxy, "no_proxy": "example.invalid"}.items():
            monkeypatch.setenv(name, value)
        both(0)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        server.log_in("eve", "viewer")
        assert "needs the role user" in workspace.run("plan", status=1).err
    assert tunnels == [f"127.0.0.1:{server.port}"] * 2
    monkeypatch.setenv("SKYPLAN_TOKEN", "skyplan_unknown")
    assert all("skyplan login" in said for said in both(1))
