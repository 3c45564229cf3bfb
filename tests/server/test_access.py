"""Every route, with every kind of caller."""

import http.client
import re

import pytest
from fastapi import APIRouter
from fastapi.routing import iter_route_contexts
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from skyplan.server import app as app_module
from skyplan.server.access import LoggedIn, Need, Operator, Viewer
from skyplan_schemas.remote import PROTOCOL, PROTOCOL_HEADER, Role
from tests.support.team import Team

# The walk goes by each route's own rule. These say what that rule may be, so that a careless one fails too.
PUBLIC = {
    "/api/v1/logins",
    "/api/v1/logins/token",
    "/healthz",
    "/login",
    "/login/invitation",
    "/login/link",
    "/login/oidc",
    "/login/oidc/callback",
    "/openapi.json",
    "/static/{name}",
}
FOR_ANY_LOGIN = r"/|(/api/v1)?/(me|logout|tokens.*)|/login/terminal"
ADMINS_READ = r".*\{workspace\}/(settings|audit)"
ADMINS_CHANGE = r".*\{workspace\}(/(settings|members|secrets).*)?"
# What is refused further in, by more than the route's rule.
SERVER_ADMINS_ONLY = {("DELETE", "/api/v1/workspaces/{workspace}")}


def routes_of(team):
    stored = team.server.stored()
    routes = iter_route_contexts(app_module.make_app(stored).routes)
    stored.database.engine.dispose()
    found = [
        (method, route.path_format, app_module.rule_of(route).need)
        for route in routes
        for method in route.methods or ["OPEN"]
    ]
    # Logging out ends the logins that the walk uses.
    return sorted(found, key=lambda route: route[1].endswith("/logout"))


def check_rule(method, path, need):
    assert (need is Need.NOTHING) == (path in PUBLIC), path
    if need in (Need.LOGIN, Need.BROWSER):
        assert re.fullmatch(FOR_ANY_LOGIN, path), path
    if isinstance(need, Role) and method not in ("GET", "OPEN"):
        assert need.includes(Role.ADMIN if re.fullmatch(ADMINS_CHANGE, path) else Role.USER), path
    if re.fullmatch(ADMINS_READ, path):
        assert need == Role.ADMIN, path
    if path.endswith("/approve"):
        assert need == Role.APPROVER, path


def answer(team, method, path, headers):
    """The status, with being sent to the login page as 401."""
    path = re.sub(r"\{\w+\}", "x", path.replace("{workspace}", "default").replace("{digest}", "0" * 64))
    if method == "OPEN":
        try:
            with connect(f"ws{team.url.removeprefix('http')}{path}", additional_headers=headers, proxy=None):
                return 101
        except InvalidStatus as error:
            return error.response.status_code
    team.http.cookies.clear()
    with team.http.stream(method, path, headers=headers) as reply:
        assert "default-src 'none'" in reply.headers["Content-Security-Policy"], path
        assert reply.headers[PROTOCOL_HEADER] == str(PROTOCOL)
        return 401 if reply.headers.get("Location", "").startswith("/login?next=") else reply.status_code


def cookie_of(browser):
    return {"Cookie": "; ".join(f"{name}={value}" for name, value in browser.http.cookies.items())}


def allows(need, role, is_browser):
    if isinstance(need, Role):
        return role == "root" or (role in list(Role) and Role(role).includes(need))
    if need is Need.BROWSER:
        return is_browser
    return need is Need.LOGIN or role == "root"


def test_every_route_refuses_whoever_its_rule_does_not_name(tmp_path):
    with Team(tmp_path, "--limit", "anonymous_per_minute=100000") as team:
        team.add_workspace("other")
        browsers = {role.value: team.person(f"the {role}", default=role) for role in Role}
        browsers |= {"outsider": team.person("outsider", other="admin"), "newcomer": team.person("newcomer")}
        callers = [(role, False, team.terminal_of(browser).headers) for role, browser in browsers.items()]
        for role, browser in browsers.items():
            callers.append((role, True, cookie_of(browser) | {"Origin": team.url, "X-CSRF-Token": browser.csrf}))
        # A limited token has its own rights, and not those of the server's admin who made it.
        callers.append(("viewer", False, team.token_from(team.root, "default", "viewer").headers))
        callers.append(("outsider", False, team.token_from(team.root, "other", "admin").headers))
        callers.append(("root", False, team.root.headers))
        revoked = team.token_from(team.root, "default", "admin")
        team.root("DELETE", f"/tokens/{revoked.id}")
        expired = team.token_from(team.root, "default", "admin", days=1e-9)
        link = team.root("POST", "/invitations", json={"user": "admin2"})["url"].partition("=")[2]
        admin = browsers["admin"]
        strangers = [{}, revoked.headers, expired.headers, {"Authorization": f"Bearer {link}"}]
        forged = [
            cookie_of(admin) | {"Origin": "https://elsewhere.example", "X-CSRF-Token": admin.csrf},
            cookie_of(admin),
            cookie_of(admin) | {"X-CSRF-Token": browsers["viewer"].csrf},
        ]

        routes = routes_of(team)
        assert "OPEN" in {method for method, _, _ in routes}
        for method, path, need in routes:
            check_rule(method, path, need)
            if need is Need.NOTHING:
                assert answer(team, method, path, {}) not in (401, 500), path
                continue
            for headers in strangers:
                assert answer(team, method, path, headers) == 401, (method, path, headers)
            if path.endswith("/logout"):
                continue
            for headers in forged if method != "GET" else ():
                assert answer(team, method, path, headers) == 403, (method, path, headers)
            for role, is_browser, headers in callers:
                status = answer(team, method, path, headers)
                if allows(need, role, is_browser) and (role == "root" or (method, path) not in SERVER_ADMINS_ONLY):
                    assert status not in (401, 403) and status < 500, (method, path, role, status)
                else:
                    assert status == 403, (method, path, role, status)


def with_no_rule() -> None: ...
def with_two_rules(one: Viewer, other: Operator) -> None: ...
def with_any_login(who: LoggedIn) -> None: ...


@pytest.mark.parametrize("endpoint", [with_no_rule, with_two_rules, with_any_login])
def test_the_server_does_not_start_with_a_route_that_lacks_its_one_rule(workspace, monkeypatch, endpoint):
    router = APIRouter()
    router.add_api_websocket_route("/w/{workspace}/new", endpoint)
    monkeypatch.setattr(app_module, "PROJECT_PAGES", [router])
    said = workspace.run("server", "start", "--data", "data", "--port", 0, status=1).err
    assert "the route /w/{workspace}/new has" in said


def test_requests_are_held_to_the_stated_limits(tmp_path):
    limits = ("body_bytes=2000", "anonymous_per_minute=5", "requests_per_minute=30")
    with Team(tmp_path, *(word for limit in limits for word in ("--limit", limit))) as team:
        path = "/api/v1/workspaces/default/secrets"
        # The answer comes although no byte of the body is ever sent.
        connection = http.client.HTTPConnection(team.url.removeprefix("http://"), timeout=60)
        connection.request("PUT", path, headers={"Content-Length": "2001"})
        reply = connection.getresponse()
        assert (reply.status, b"2,000 bytes" in reply.read()) == (413, True)
        connection.close()
        assert team.http.put(path, content=iter([b" " * 1500] * 2)).status_code == 413

        assert team.http.get("/login", headers={"Host": "elsewhere.example"}).status_code == 421
        assert team.http.get("/healthz", headers={"Host": "10.1.2.3:8750"}).json() == {"status": "ok"}
        for protocol, hint in ((PROTOCOL - 1, "on this machine"), (PROTOCOL + 1, "the server")):
            reply = team.http.get("/api/v1/me", headers={PROTOCOL_HEADER: str(protocol)})
            assert (reply.status_code, hint in reply.json()["hint"]) == (426, True)

        schema = team.http.get("/openapi.json").json()
        assert path.replace("default", "{workspace}") in schema["paths"] and schema["security"]
        scraper = team.root("POST", "/tokens", json={"name": "prometheus", "metrics": True})["token"]
        headers = {"Authorization": f"Bearer {scraper}"}
        assert (
            'skyplan_requests_total{route="health",status="200"} 1' in team.http.get("/metrics", headers=headers).text
        )
        assert team.http.get("/api/v1/tokens", headers=headers).status_code == 403

        # With no trusted proxy, a client cannot choose the address that it is counted by.
        replies = [team.http.get("/api/v1/me", headers={"X-Forwarded-For": f"10.0.0.{n}"}) for n in range(12)]
        assert (replies[0].status_code, replies[-1].status_code) == (401, 429)
        assert replies[-1].headers["Retry-After"]
        statuses = [team.http.get("/api/v1/me", headers=team.root.headers).status_code for _ in range(40)]
        assert (statuses[0], statuses[-1]) == (200, 429)
