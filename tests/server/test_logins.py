"""One-time links, OIDC, `skyplan login`, and which server a token is sent to."""

import re
import stat

import pytest

from skyplan.remote import logins
from skyplan_schemas.caller import Caller
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.server_urls import with_issuer
from tests.support.browser import Browser
from tests.support.oidc import oidc_provider
from tests.support.server import wait_for
from tests.support.team import Login, Team


def test_people_log_in_with_a_provider_and_get_neither_rights_nor_a_taken_name(tmp_path):
    with oidc_provider() as flags, Team(tmp_path, *flags) as team:

        def me(login):
            return Browser(team.url).log_in_with_provider(login).json()

        assert me("ada") == {"name": "ada@example.com", "is_admin": False, "roles": {}}
        team.root("PUT", "/workspaces/default/members", json={"user": "ada@example.com", "role": "admin"})
        assert me("ada?email=renamed@example.com")["roles"] == {"default": "admin"}
        assert me("eve?email=ADA@example.com") == {"name": "ADA@example.com~2", "is_admin": False, "roles": {}}
        assert me("bob?email=boss@example.com&email_verified=no")["name"] == "boss_example.com@oidc"
        assert me("cy?email=&preferred_username=root")["name"] == "root@oidc"

        # An answer of the provider counts only in the browser that asked, and only once.
        asker, other = Browser(team.url), Browser(team.url)
        form = asker.http.get("/login/oidc", params={"next": "//elsewhere.example"})
        resume = asker.http.post(form.url, data={"login": "ada"}, follow_redirects=False).headers["Location"]
        callback = asker.http.get(resume, follow_redirects=False).headers["Location"]
        other.http.get("/login/oidc")
        assert "not begun in this browser" in other.get(callback, 400).text
        reply = asker.http.get(callback, follow_redirects=False)
        assert reply.headers["Location"] == "/"
        assert "httponly" in reply.headers["Set-Cookie"].lower()
        asker.get(callback, 400)

        team.root("PATCH", "/users", json={"user": "ada@example.com", "is_disabled": True})
        asker.get("/api/v1/me", 401)
        assert "is disabled" in Browser(team.url).log_in_with_provider("ada", status=403).text
        team.root("POST", "/invitations", 403, json={"user": "root@oidc"})


def test_a_terminal_logs_in_through_any_browser_and_out_again(tmp_path, workspace, isolated):
    with Team(tmp_path) as team:
        link = re.search(r"one-time link: (\S+)", team.server.process.said("out"))[1]
        team.http.head(link)
        browser = Browser(team.url, link)
        assert "has been used" in Browser(team.url).get(link, 403).text

        def begin():
            process = workspace.start("login", f"{team.url}/", "--no-browser")
            return process, *wait_for(lambda: re.search(r"Open (\S+).*\n.*code (\S+)\.", process.said())).groups()

        (denied, _, denied_code), (process, page, code) = begin(), begin()
        assert Browser(team.url).get(page).url.path == "/login"
        assert code in browser.get(page).text
        browser.post("/login/terminal", code=denied_code)
        browser.post("/login/terminal", code=code, confirmed="yes")
        browser.post("/login/terminal", 404, code=code, confirmed="yes")
        assert "denied" in denied.wait().err
        assert f"Logged in to {team.url} as admin." in process.wait().err

        (file,) = (isolated / ".config/skyplan/logins").iterdir()
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        stored = Login(team, file.read_text())
        assert not any(stored.token.encode() in path.read_bytes() for path in team.server.data.glob("server.db*"))
        assert workspace.run("workspace", "list", "--format", "json").json == [{"name": "default", "role": "admin"}]
        workspace.run("logout")
        stored("GET", "/me", 401)
        assert "not logged in" in workspace.run("workspace", "list", status=1).err

        cookies = dict(browser.http.cookies)
        browser.post("/logout")
        browser.http.cookies.update(cookies)
        browser.get("/api/v1/me", 401)
        again = workspace.run("server", "link", "--data", team.server.data).out.strip()
        assert Browser(team.url, again).get("/api/v1/me").json()["is_admin"]


OURS = "https://skyplan.example.com"
TOKEN = with_issuer("skyplan_abc", OURS)


@pytest.mark.parametrize(
    ("variables", "url", "refusal"),
    [
        ({"SKYPLAN_TOKEN": f"{TOKEN}\n"}, "https://Skyplan.example.com:443/", None),
        ({"SKYPLAN_TOKEN": TOKEN, "SKYPLAN_SERVER": "https://inside.example"}, "https://inside.example", None),
        ({"SKYPLAN_TOKEN": TOKEN}, "https://skyplan.example.com.evil.example", "was not sent"),
        ({"SKYPLAN_TOKEN": TOKEN}, f"{OURS}:8443", "was not sent"),
        ({"SKYPLAN_TOKEN": TOKEN}, "http://127.0.0.1:9", "was not sent"),
        ({"SKYPLAN_TOKEN": "skyplan_abc"}, OURS, "does not say which server"),
        ({"SKYPLAN_TOKEN": with_issuer("skyplan_abc", "http://127.0.0.1:9")}, OURS, "was not sent"),
        ({"SKYPLAN_TOKEN": TOKEN}, f"{OURS}@evil.example", "not the URL"),
        ({"SKYPLAN_TOKEN": TOKEN}, "http://skyplan.example.com", "in the clear"),
        ({}, OURS, None),
        ({}, "https://evil.example", "not logged in"),
    ],
)
def test_a_token_goes_only_to_its_own_server(tmp_path, variables, url, refusal):
    caller = Caller("ada", tmp_path, variables)
    logins.store(OURS, TOKEN, caller)
    if refusal is None:
        assert logins.token_for(url, caller) == TOKEN
    else:
        with pytest.raises(SkyplanError, match=refusal):
            logins.token_for(url, caller)
