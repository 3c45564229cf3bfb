"""A server with an admin, for the tests of logins and rights."""

import httpx

from tests.support.browser import Browser
from tests.support.server import TeamServer


class Login:
    """A token, and requests to the API with it."""

    def __init__(self, team, token):
        self._team, self.token = team, token
        self.headers = {"Authorization": f"Bearer {token}"}

    def __call__(self, method, path, status=None, **values):
        reply = self._team.http.request(method, f"/api/v1{path}", headers=self.headers, **values)
        assert reply.status_code == status if status else reply.is_success, (reply.status_code, reply.text)
        return reply.json() if reply.content else None


class Team:
    def __init__(self, folder, *flags):
        self.server = server = TeamServer(folder / "server", *flags)
        self.url = server.url
        self.http = httpx.Client(base_url=server.url, timeout=60, verify=False)
        self.root = Login(self, server.token("root", "admin"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.server.close()

    def add_workspace(self, name, **settings):
        self.root("POST", "/workspaces", json={"name": name, "settings": settings})

    def person(self, name, **roles):
        """An invited user's browser, with a role in each of these workspaces."""
        link = self.root("POST", "/invitations", json={"user": name})["url"]
        for workspace, role in roles.items():
            self.root("PUT", f"/workspaces/{workspace}/members", json={"user": name, "role": role})
        return Browser(self.url, link.replace("/invitation", "/link"))

    def terminal_of(self, browser):
        """What `skyplan login` would get."""
        start = self.http.post("/api/v1/logins").json()
        browser.post("/login/terminal", code=start["code"], confirmed="yes")
        return Login(self, self.http.post("/api/v1/logins/token", json={"secret": start["secret"]}).json()["token"])

    def login(self, name, **roles):
        return self.terminal_of(self.person(name, **roles))

    def token_from(self, maker, workspace, role, **more):
        made = maker("POST", "/tokens", json={"name": "ci", "workspace": workspace, "role": role, **more})
        login = Login(self, made["token"])
        login.id = made["id"]
        return login
