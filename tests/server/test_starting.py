"""`server start`, and the commands beside it."""

import re
import signal
import subprocess
import sys

import pytest

from tests.support.browser import Browser
from tests.support.server import wait_for
from tests.support.team import Team


def test_the_demo_needs_no_set_up_and_its_folder_loses_local_as_a_real_server(workspace):
    def with_server(*flags):
        process = workspace.start("server", "start", "--port", 0, *flags)
        try:
            url = wait_for(lambda: re.search(r"skyplan is at (\S+)", process.said("out")) or process.said())[1]
            link = workspace.run("server", "link", "--demo").out.strip()
            return Browser(url, link).get("/api/v1/workspaces/default/settings").json(), process.said("out")
        finally:
            process.signal(signal.SIGTERM)
            process.wait()

    info, said = with_server("--demo")
    assert info["settings"]["providers"] == {"local": {}} and "one-time link" in said
    info, said = with_server("--data", re.search(r"its data in (.+)", said)[1])
    assert info["settings"]["providers"] == {} and "has lost `local`" in said and "one-time link" not in said


def test_with_tls_and_a_proxy_cookies_are_secure_and_the_clients_address_is_logged(tmp_path, workspace, monkeypatch):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    made = ["-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", "req", *made, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    with Team(tmp_path, "--tls-cert", certificate, "--tls-key", key, "--trusted-proxy", "127.0.0.0/8") as team:
        link = re.search(r"one-time link: (https:\S+)", team.server.process.said("out"))[1]
        reply = team.http.get(link, headers={"X-Forwarded-For": "203.0.113.7"})
        assert (
            re.match(r"__Host-.*; Secure", reply.headers["Set-Cookie"]) and reply.headers["Strict-Transport-Security"]
        )
        monkeypatch.setenv("SKYPLAN_TOKEN", team.root.token)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert "from 203.0.113.7" in workspace.run("workspace", "audit", "--action", "log in").out


@pytest.mark.parametrize(
    ("words", "refusal"),
    [
        ("start", "--data DIR"),
        ("start --demo --host 0.0.0.0", "only on loopback"),
        ("start --demo --url https://skyplan.example.com", "only on loopback"),
        ("start --data d --host 0.0.0.0", "over TLS"),
        ("start --data d --url http://skyplan.example.com", "in the clear"),
        ("start --data d --url https://example.com/skyplan", "no path"),
        ("start --data d --tls-cert missing.pem", "go together"),
        ("start --data d --tls-cert missing.pem --tls-key missing.pem", "No such file"),
        ("start --data d --trusted-proxy everybody", "10.0.0.0/16"),
        ("start --data d --oidc-issuer http://id.example.com --oidc-client-id x", "not an https URL"),
        ("start --data d --limit worker=2", 'Did you mean "workers"'),
        ("start --data d --limit calls=0", "above 0"),
        ("token --data d --user ada --role aprover", 'Did you mean "approver"'),
        ("token --data d --user ada --role user --workspace ml", 'no workspace "ml"'),
        ("token --data d --user (server) --role user", "cannot be a user's name"),
        ("link --data d", "never been started"),
    ],
)
def test_bad_settings_are_refused_with_the_way_out(workspace, words, refusal):
    assert refusal in workspace.run("server", *words.split(), status=1).err


def test_a_secret_may_come_from_a_file(workspace, monkeypatch):
    monkeypatch.delenv("SKYPLAN_DATABASE_URL", raising=False)
    monkeypatch.setenv("SKYPLAN_SERVER_KEY_FILE", str(workspace.write("A" * 43 + "=\n", "key")))
    assert workspace.run("server", "token", "--data", "d", "--user", "ada", "--role", "user").out.count("\n") == 1
    assert not (workspace.folder / "d/secret.key").exists()


def test_without_the_extra_it_says_how_to_install_it(workspace, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    assert "skyplan[server]" in workspace.run("server", "start", "--demo", status=1).err
