"""Keeps one comment for each project on a pull request."""

import itertools
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import httpx

from skyplan import __version__
from skyplan.render.markdown import COMMENT_LIMIT, code, plan_markdown, size_of
from skyplan_schemas.base import check_name
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.plan import Plan

from .forges import Thread

_ATTEMPTS = 5
_LONGEST_WAIT = 300


class ForbiddenError(SkyplanError):
    """The token is good, and may not do this."""


class _TryAgainError(SkyplanError):
    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message, "Run the job again later.")
        self.seconds = seconds


def _marker(project: str) -> str:
    try:
        return f"<!-- skyplan:{check_name(project)} -->"
    except ValueError:
        raise SkyplanError("the plan does not name a project", "Make a new one.") from None


def _footer(thread: Thread) -> str:
    commit = f"Commit {thread.commit[:12]}." if re.fullmatch("[0-9a-f]{7,64}", thread.commit) else ""
    job = f"[The job]({thread.job_url})." if re.fullmatch(r"https?://[\w.:/~%-]+", thread.job_url) else ""
    return f"\n{f'{commit} {job}'.strip()}\n" if commit or job else ""


def _seconds_to_wait(response: httpx.Response, attempt: int) -> float | None:
    """What a rate limit asks for, in the order that GitHub's docs give. `None` if this is no rate limit."""
    if response.status_code not in (403, 429):
        return None
    headers = response.headers
    with suppress(KeyError, ValueError):
        return max(0, int(headers["retry-after"]))
    for prefix in ("x-ratelimit", "ratelimit"):
        with suppress(KeyError, ValueError):
            if headers[f"{prefix}-remaining"] == "0":
                return max(0, int(headers[f"{prefix}-reset"]) - time.time()) + 1
    return 60.0 * 2**attempt if response.status_code == 429 or "rate limit" in response.text.lower() else None


class _Attempt:
    def __init__(self, client: httpx.Client, thread: Thread, number: int) -> None:
        self._client = client
        self._thread = thread
        self._number = number

    def _call(self, method: str, path: str, shape: type, **more: Any) -> tuple[Any, httpx.Response]:
        thread, pause = self._thread, 2**self._number
        try:
            response = self._client.request(method, thread.api + path, **more)
        except httpx.RequestError as error:
            raise _TryAgainError(f"cannot reach {thread.api}: {error or type(error).__name__}", pause) from None
        answer = None
        with suppress(ValueError):
            answer = response.json()
        if response.is_success and isinstance(answer, shape):
            return answer, response
        said = (answer.get("message") or answer.get("error")) if isinstance(answer, dict) else None
        cause = str(said or response.reason_phrase).replace(thread.token, "***")[:200]
        message = f"{thread.forge} answered {method} {path} with {response.status_code}: {cause}"
        if (seconds := _seconds_to_wait(response, self._number)) is not None:
            raise _TryAgainError(f"{message}; the rate limit lifts in {seconds:.0f}s", seconds)
        if response.is_server_error:
            raise _TryAgainError(message, pause)
        if response.status_code == 403:
            raise ForbiddenError(message, f"The token needs {thread.permission}.")
        if response.status_code == 401:
            raise SkyplanError(message, "The token is wrong, or has expired.")
        raise SkyplanError(message, "Check the API's address, the repository, the number, and what the token may see.")

    def _comments(self) -> Iterator[dict[str, Any]]:
        # The next page is asked for by number, so that the token follows no address that the server names.
        for page in itertools.count(1):
            items, response = self._call("GET", self._thread.comments, list, params={"per_page": 100, "page": page})
            yield from (item for item in items if isinstance(item, dict))
            if not items or not ("next" in response.links or response.headers.get("x-next-page")):
                return

    def _own_comment(self, marker: str) -> Any:
        """Anybody can paste the marker, and could then rewrite the plan that reviewers read."""
        marked = [item for item in self._comments() if str(item.get("body")).startswith(marker)]
        if not marked:
            return None
        try:
            key, own = "id", self._call("GET", "/user", dict)[0].get("id")
        except ForbiddenError:
            # An app's token, which is what a workflow has, may not ask who it is.
            key, own = "type", "Bot"
        return next((item for item in marked if (item.get(self._thread.author_key) or {}).get(key) == own), None)

    def post(self, marker: str, body: str) -> str:
        thread = self._thread
        if (own := self._own_comment(marker)) is None:
            self._call("POST", thread.comments, dict, json={"body": body})
            return "Posted"
        if own["body"].strip() == body.strip():
            return "Kept"
        self._call(thread.edit_method, f"{thread.edit_path}{own.get('id')}", dict, json={"body": body})
        return "Updated"


def _post(thread: Thread, project: str, text: Callable[[int], str], on_wait: Callable[[str], None]) -> str:
    marker, footer = _marker(project), _footer(thread)
    body = f"{marker}\n\n{text(COMMENT_LIMIT - size_of(marker + footer) - 2)}{footer}"
    headers = {"Authorization": f"Bearer {thread.token}", "User-Agent": f"skyplan/{__version__}", **thread.headers}
    with httpx.Client(headers=headers, timeout=30, follow_redirects=True) as client:
        # Each attempt lists again, because a post whose answer was lost may have arrived.
        for number in range(_ATTEMPTS - 1):
            try:
                return _Attempt(client, thread, number).post(marker, body)
            except _TryAgainError as error:
                if error.seconds > _LONGEST_WAIT:
                    raise
                on_wait(f"{error.message}. Trying again.")
                time.sleep(error.seconds)
        return _Attempt(client, thread, _ATTEMPTS - 1).post(marker, body)


def post_plan(thread: Thread, plan: Plan, on_wait: Callable[[str], None]) -> str:
    """Returns what was done, as a word."""
    return _post(thread, plan.project, lambda room: plan_markdown(plan, room), on_wait)


def post_failure(thread: Thread, project: str, on_wait: Callable[[str], None]) -> str:
    """So that the plan of an earlier push is not taken for this one's."""
    return _post(thread, project, lambda room: f"**The plan failed** in {code(project)}. The job says why.\n", on_wait)
