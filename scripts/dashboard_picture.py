"""Remakes docs/dashboard.png from invented data. Run `python -m scripts.dashboard_picture`, with Chromium installed."""

import tempfile
from contextlib import closing
from pathlib import Path

from tests.support.chromium import chromium
from tests.support.server import TeamServer

from .example_workspace import WORKSPACE, fill

PICTURE = Path(__file__).parents[1] / "docs" / "dashboard.png"


def main():
    with tempfile.TemporaryDirectory() as folder, closing(TeamServer(Path(folder, "server"))) as server:
        fill(server)
        with chromium() as browser:
            page = browser.page(server.url, viewport={"width": 1200, "height": 1030})
            page.goto(server.link("approver", "approver", WORKSPACE))
            page.screenshot(path=PICTURE)


if __name__ == "__main__":
    main()
