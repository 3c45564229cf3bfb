"""Workspaces, members, secrets, tokens and the audit log, by command, by API and on the pages."""

import html
import io
import re

import pytest

from tests.support.server import Client
from tests.support.team import Login, Team

VALUE = "hunter2-hunter2"
MARKUP = "<script>alert('x')</script>\""


@pytest.fixture
def team(tmp_path):
    with Team(tmp_path) as running:
        yield running


def test_a_workspace_is_set_up_by_commands(team, workspace, monkeypatch):
    def run(*args, typed="", status=0):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(typed.encode())))
        return workspace.run(*args, status=status)

    monkeypatch.setenv("SKYPLAN_TOKEN", team.root.token)
    run("workspace", "create", "ml", "--settings", workspace.write("providers: {local: {}}", "ml.yaml"))
    assert "already" in run("workspace", "create", "ML", status=1).err
    assert "/login/invitation" in run("user", "invite", "ada").out
    run("workspace", "set-member", "ml", "ada", "--role", "admin")
    assert re.search(r"ada +admin", run("workspace", "members", "ml").out)
    assert re.search(r"ada +no +no +- +root", run("user", "list").out)
    monkeypatch.setenv("SKYPLAN_TOKEN", run("token", "create", "setup", "--workspace", "ml", "--role", "admin").out)

    for text, refusal in {
        "budgett: 3": "bad.yaml:1:1",
        "budget: -1": "greater than or equal to 0",
        "": "one YAML mapping",
        "providers: {awss: {}}": 'Did you mean "aws"',
        "providers: {aws: {endpoint_url: 'http://127.0.0.1:9'}}": "only an admin of the server",
    }.items():
        assert refusal in run("workspace", "set", "ml", workspace.write(text, "bad.yaml"), status=1).err
    changed = workspace.write(run("workspace", "show", "ml").out + "budget: 12.5\n", "ml.yaml")
    assert "revision 2" in run("workspace", "set", "ml", changed).err
    assert "revision 2" in run("workspace", "set", "ml", changed).err
    assert run("workspace", "ssh-key", "ml").out.startswith("ssh-ed25519 ")

    run("workspace", "set-secret", "ml", "HF_TOKEN", typed=f"{VALUE}\n")
    run("workspace", "set-secret", "ml", ".ssh/id_lab", "--kind", "file", typed=VALUE)
    for name, kind, typed, refusal in [
        ("LD_PRELOAD", "variable", VALUE, "only an admin of the server"),
        ("../x", "file", VALUE, "cannot name a file"),
        (".ssh/id_lab/x", "file", VALUE, "both a file and a folder"),
        ("EMPTY", "secret", "\n", "empty"),
        ("BINARY", "secret", "a\0b", "not text"),
        (f"A={VALUE}", "secret", "", "standard input"),
    ]:
        said = run("workspace", "set-secret", "ml", name, "--kind", kind, typed=typed, status=1).err
        assert refusal in said and VALUE not in said
    assert VALUE not in str(team.root("PUT", "/workspaces/ml/secrets", 422, json={"value": VALUE}))
    run("workspace", "remove-secret", "ml", ".ssh/id_lab", "--kind", "file")
    assert [each["name"] for each in run("workspace", "secrets", "ml", "--format", "json").json] == ["HF_TOKEN"]
    assert not any(VALUE.encode() in path.read_bytes() for path in team.server.data.glob("server.db*"))
    assert team.root("GET", "/workspaces/ml/settings")["revision"] == 5

    log = run("workspace", "audit", "ml").out
    assert "budget from null to 12.5" in log and "set secret" in log and VALUE not in log
    refused = run("workspace", "audit", "ml", "--action", "refused", "--limit", 1, "--format", "json").json
    assert [(each["user"], "LD_PRELOAD" in each["detail"]) for each in refused] == [("root", True)]
    run("workspace", "audit", status=1)
    run("workspace", "delete", "ml", "-y", status=1)
    monkeypatch.setenv("SKYPLAN_TOKEN", team.root.token)
    run("workspace", "delete", "ml", "-y")
    assert "setup" not in run("token", "list").out
    run("workspace", "create", "ml")
    assert "HF_TOKEN" not in run("workspace", "audit", "ml").out + run("workspace", "secrets", "ml").out


def test_nobody_gains_rights_through_a_token_and_an_admin_always_remains(team):
    team.add_workspace("ml")
    ada, bob = team.login("ada", ml="admin", default="viewer"), team.login("bob", ml="approver")

    def set_role(who, user, role, status=None):
        who("PUT", "/workspaces/ml/members", status, json={"user": user, "role": role})

    bob("POST", "/tokens", 403, json={"name": "ci", "workspace": "ml", "role": "admin"})
    ada("POST", "/tokens", 403, json={"name": "ci", "workspace": "default", "role": "user"})
    ada("POST", "/tokens", 403, json={"name": "ci", "metrics": True})
    ada("POST", "/tokens", 422, json={"name": "ci", "workspace": "ml", "days": 1000})
    ci = team.token_from(bob, "ml", "approver", days=1)
    child = team.token_from(ci, "ml", "user", days=300)
    expiries = {each["id"]: each["expires_at"] for each in ci("GET", "/tokens")}
    assert expiries.keys() == {ci.id, child.id} and expiries[child.id] < expiries[ci.id] + 60
    set_role(ada, "bob", "viewer")
    assert ci("GET", "/me") == {"name": "bob", "is_admin": False, "roles": {"ml": "viewer"}}
    ada("DELETE", f"/tokens/{ci.id}")
    child("GET", "/me", 401)
    elsewhere = team.token_from(team.root, "default", "user")
    ada("DELETE", f"/tokens/{elsewhere.id}", 404)
    assert {each["user"] for each in ada("GET", "/tokens")} == {"ada"}

    kept = team.token_from(bob, "ml", "viewer")
    ada("DELETE", "/workspaces/ml/members", params={"user": "bob"})
    set_role(ada, "bob", "user")
    kept("GET", "/me", 401)
    assert Login(team, team.server.token("ada", "viewer", "ml"))("GET", "/me")["roles"] == {"ml": "viewer"}

    set_role(ada, "ada", "user", 409)
    ada("DELETE", "/workspaces/ml/members", 409, params={"user": "ada"})
    team.root("PATCH", "/users", json={"user": "admin", "is_disabled": True})
    team.root("PATCH", "/users", 409, json={"user": "root", "is_admin": False})
    team.root("PATCH", "/users", 409, json={"user": "root", "is_disabled": True})
    team.root("POST", "/invitations", 403, json={"user": "admin"})
    team.root("POST", "/invitations", 422, json={"user": "(server)"})
    Client(team.url, bob.token, "ml").call("demo", "force-unlock", status=1)
    log = ada("GET", "/workspaces/ml/audit")
    assert {each["workspace"] for each in log} == {"ml"}
    assert (log[0]["user"], log[0]["action"], log[0]["target"].endswith("/call")) == ("bob", "refused", True)


def test_an_approver_is_never_the_author_under_another_name_without_that_showing(team):
    team.add_workspace("ml", providers={"local": {}}, approval={"always": True})
    ci = Client(team.url, team.token_from(team.root, "ml", "user").token, "ml")
    spec = {"project": "demo", "clusters": {"box": {"resources": {"infra": "local"}}}}
    run, _ = ci.follow(ci.submit("demo", "apply", ci.upload(spec)))
    path = f"/workspaces/ml/plans/{run['plan']}"
    decision = {"digest": team.root("GET", path)["digest"]}
    assert "your own plan" in team.root("POST", f"{path}/approve", 403, json=decision)["message"]
    # With no provider, the approved plan makes nothing.
    team.root("PUT", "/workspaces/ml/settings", json={"settings": {}})
    approved = team.login("puppet", ml="approver")("POST", f"{path}/approve", json=decision)
    assert "invitation by root" in approved["comment"]


def test_the_pages_manage_a_workspace_and_keep_names_as_text(team):
    boss = team.person("boss")
    team.root("PATCH", "/users", json={"user": "boss", "is_admin": True})
    boss.post("/workspaces", name="ml")
    invitation = re.search(r'value="(http\S+)"', boss.post("/invitations", user=MARKUP))[1]
    assert team.http.get(invitation).status_code == team.http.get(invitation).status_code == 200
    boss.post("/w/ml/members", user=MARKUP, role="user")
    token = re.search(r"skyplan_[\w.-]+", boss.post("/tokens", name=MARKUP, workspace="ml", role="user", days=1))[0]
    assert Login(team, token)("GET", "/me")["roles"] == {"ml": "user"}
    assert VALUE not in boss.post("/w/ml/secrets", kind="secret", name="HF_TOKEN", value=VALUE)
    assert VALUE not in boss.post("/w/ml/secrets", 400, kind="secret", name=VALUE, value=VALUE)
    assert "were saved" in boss.post("/w/ml/settings", revision=2, text="budget: 5\r\n")
    assert "budget: 6" in boss.post("/w/ml/settings", 409, revision=2, text="budget: 6")
    assert "unknown key" in boss.post("/w/ml/settings", 400, revision=3, text="</textarea>: 1")
    for path in ("/users", "/tokens", "/audit", "/w/ml/members", "/w/ml/audit"):
        page = boss.get(path).text
        assert MARKUP in html.unescape(page) and "<script>alert" not in page and token not in page
    assert "No secrets" in boss.post("/w/ml/secrets/remove", kind="secret", name="HF_TOKEN")
    assert "No members" in boss.post("/w/ml/members/remove", user=MARKUP)
    assert "CSRF" in boss.post("/workspaces", 403, name="forged", csrf="")
    assert boss.http.get("/audit", params={"user": "a\0"}).status_code in (200, 400)
