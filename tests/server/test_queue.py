"""The queue's limits, interrupts, and what the server deletes in time."""

import time

from sqlalchemy import func, select

from skyplan.server.housekeeping import CHORES, DAY
from skyplan.server.tables import BlobPart
from tests.support.server import TeamServer, wait_for


def test_runs_wait_their_turn_can_be_cancelled_and_are_cleaned_up(tmp_path, monkeypatch):
    monkeypatch.setenv("SKYPLAN_LEASE", "3s")
    server = TeamServer(tmp_path / "server", "--demo", "--workers", "1")
    try:
        user, began = server.client("user", "user"), tmp_path / "began"
        box = {"resources": {"infra": "local"}, "setup": f"touch {began}; sleep 600"}
        source = user.upload({"project": "a", "clusters": {"box": box}})
        draft, _ = user.follow(user.submit("a", "apply", source, confirmed=False))
        slow = user.submit("a", "apply", source)
        wait_for(began.exists)

        waiting = [user.submit("a", "destroy") for _ in range(100)]
        refusal = user.request("POST", "projects/a/runs", 429, json={"command": "destroy"})
        assert "100 runs waiting" in refusal["message"]
        for run in waiting[1:]:
            user.request("POST", f"runs/{run}/interrupt")
        assert "cancelled while it waited" in user.follow(waiting[-1])[1]

        user.request("POST", f"runs/{slow}/interrupt")
        wait_for(lambda: "Interrupt again" in str(user.request("GET", f"runs/{slow}/log")))
        user.request("POST", f"runs/{slow}/interrupt")
        assert user.follow(slow)[0]["exit_code"] == 1
        assert user.follow(waiting[0])[0]["exit_code"] == 0
        assert user.call("a", "state list").out == ""

        stored = server.stored()
        with stored.database.write() as session:
            session.add(BlobPart(content_id="cut-short", number=0, data=b"x"))

        def after(days):
            for chore in CHORES:
                chore(stored, time.time() + days * DAY)
            with stored.database.read() as session:
                left = session.scalar(select(func.count()).where(BlobPart.content_id == "cut-short"))
            return left, user.request("GET", f"plans/{draft['plan']}")["status"], "not kept" in user.follow(slow)[1]

        assert [after(days) for days in (0, 8, 91)] == [
            (1, "draft", False),
            (0, "expired", False),
            (0, "expired", True),
        ]
    finally:
        server.close()
