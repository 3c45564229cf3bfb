"""What a browser does over HTTP, with no pages drawn: cookies, redirects and forms."""

import html
import re

import httpx


class Browser:
    def __init__(self, url, link=None):
        self.url = url
        self.http = httpx.Client(base_url=url, follow_redirects=True, timeout=60, verify=False)
        if link:
            assert self.http.get(link, follow_redirects=False).status_code == 303

    def get(self, path, status=200):
        reply = self.http.get(path)
        assert reply.status_code == status, (reply.status_code, reply.url, reply.text)
        return reply

    @property
    def csrf(self):
        return re.search(r'name="csrf" value="(\w+)"', self.get("/tokens").text)[1]

    def post(self, path, status=200, **fields):
        reply = self.http.post(path, data={"csrf": self.csrf, **fields}, headers={"Origin": self.url})
        assert reply.status_code == status, (reply.status_code, reply.text)
        return html.unescape(reply.text)

    def log_in_with_provider(self, login, destination="/api/v1/me", status=200):
        form = self.http.get("/login/oidc", params={"next": destination})
        reply = self.http.post(form.url, data={"login": login})
        assert reply.status_code == status, (reply.status_code, reply.url, reply.text)
        return reply
