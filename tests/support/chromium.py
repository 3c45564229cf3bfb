"""Real Chromium, which can resolve no name and so reaches only loopback."""

import os
import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_PATIENCE_MILLISECONDS = 120_000


class Chromium:
    def __init__(self, browser):
        self._browser = browser
        self.faults = []
        """Errors in a console, which include breaches of the CSP, and requests to hosts that were not expected."""

    def page(self, *urls, **settings):
        """For one person, with cookies of their own. Only the hosts of `urls` may be asked. It agrees to dialogs."""
        hosts = {urlsplit(url).netloc for url in urls}
        page = self._browser.new_context(**settings).new_page()
        page.set_default_timeout(_PATIENCE_MILLISECONDS)
        page.on("console", lambda said: said.type == "error" and self.faults.append((said.text, said.location)))
        page.on("pageerror", self.faults.append)
        page.on("request", lambda asked: urlsplit(asked.url).netloc in hosts or self.faults.append(asked.url))
        page.on("dialog", lambda dialog: dialog.accept())
        return page


@contextmanager
def chromium():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    expect.set_options(timeout=_PATIENCE_MILLISECONDS)
    with sync_playwright() as playwright:
        # Its sandbox does not start as root.
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS, chromium_sandbox=os.geteuid() != 0)
        try:
            yield Chromium(browser)
        finally:
            browser.close()
