import html
import json
import re

import pytest

from tests.support.browser import Browser
from tests.support.workspace import eventually


def _text_of(reply):
    page = reply.text.split("<main", 1)[-1]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


class Reader(Browser):
    """Reads pages as text, and presses their buttons."""

    def text(self, path, status=200):
        return _text_of(self.get(path, status))

    def sees(self, path, words):
        def look():
            reply = self.http.get(path)
            assert reply.status_code < 500, path
            return reply.is_success and words in (text := _text_of(reply)) and text

        return eventually(look, 120)

    def press(self, path, label, status=200):
        """Returns the path that the button leads to."""
        forms = re.findall(r"<form.*?</form>", self.get(path).text, re.DOTALL)
        form, button = next(
            (form, button[0])
            for form in forms
            if (button := re.search(rf'<button[^>]*(aria-label="{label}"[^>]*>|>{label}<)', form))
        )
        action = re.search(r'action="([^"]*)"', button if "formaction" in button else form)[1]
        fields = {name: html.unescape(value) for name, value in re.findall(r'name="(\w+)" value="([^"]*)"', form)}
        reply = self.http.post(action, data=fields)
        assert reply.status_code == status, reply.text
        return reply.url.path

    def events(self, path, position=None):
        """The kind, the text and the position of each event of one connection."""
        with self.http.stream("GET", path, headers={"Last-Event-ID": position} if position else {}) as reply:
            fields = {}
            for line in reply.iter_lines():
                name, _, fields[name] = line.partition(": ")
                if name == "data":
                    yield fields["event"], json.loads(fields["data"]), fields.get("id")


@pytest.fixture
def reader():
    return Reader
