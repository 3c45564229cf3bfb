"""The base of the stateful servers on loopback that stand in for a vendor's JSON API.

A subclass gives `clear` (its state), `describe` (name and check a call) and `answer`. A request that breaks the
vendor's description goes into `violations`, and `serving` fails the test that sent it.
"""

import contextlib
import json
import socket
import ssl
import subprocess
import threading
import traceback
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from werkzeug.wrappers import Response


@dataclass
class Call:
    method: str
    path: str
    query: dict
    headers: Message
    body: object
    """JSON as data, a form as a dictionary, and `None` for no body."""
    action: str = ""
    changes: bool = False
    params: dict = field(default_factory=dict)
    """What the path names."""
    permissions: set = field(default_factory=set)


class Drop(Exception):
    """Raised by a hook: close the connection with no reply."""


class Refused(Exception):
    """Raised while answering: send this reply."""

    def __init__(self, response):
        self.response = response


class Violation(Exception):
    """The request is not one that the vendor's description allows."""


def reply(data=None, status=200, headers=None):
    return Response("" if data is None else json.dumps(data), status, headers, content_type="application/json")


def page_of(items, token, size):
    """One page, and the token of the next or `None`."""
    first = int(token or 0)
    return items[first : first + size], str(first + size) if first + size < len(items) else None


def free_address(prefix, taken, first=4):
    """The lowest free one, so that a test can have an sshd waiting at it."""
    return next(address for last in range(first, 255) if (address := f"{prefix}.{last}") not in taken)


def loopback_certificate(folder):
    """A file with a key and a certificate for 127.0.0.1, which a client can also take as its CA bundle."""
    path = folder / "loopback.pem"
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=loopback"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", path, "-out", path]
    subprocess.run(["openssl", "req", *options.split(), *names], check=True, capture_output=True)
    return path


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # A client that a test has killed just goes away.
        with contextlib.suppress(OSError):
            super().handle()

    def _serve(self):
        length = int(self.headers.get("Content-Length", 0))
        if len(raw := self.rfile.read(length)) < length:
            raise ConnectionError
        try:
            response = self.server.api.serve(self.command, self.path, self.headers, raw)
        except Drop:
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)
            return
        head = "".join(f"{name}: {value}\r\n" for name, value in response.headers)
        self.wfile.write(f"HTTP/1.1 {response.status}\r\n{head}\r\n".encode() + response.get_data())

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class FakeApi:
    """Hooks in `before` get a Call, and may reply in the server's place. Those in `after` also get its reply."""

    def __init__(self, certificate=None):
        self.mutex = threading.RLock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.api = self
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self._server.socket = context.wrap_socket(
                self._server.socket, server_side=True, do_handshake_on_connect=False
            )
        self.url = f"http{'s' * bool(certificate)}://127.0.0.1:{self._server.server_port}"
        self.environment = {}
        """The variables that give a client its credentials."""
        self.reset()
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def clear(self):
        raise NotImplementedError

    def describe(self, call):
        """Set `action`, and correct `changes` where the method misleads. Raise Violation for a bad request."""
        raise NotImplementedError

    def answer(self, call):
        """Return a Response, or data to send as JSON. One call is answered at a time."""
        raise NotImplementedError

    def reset(self):
        with self.mutex:
            self.before, self.after, self.calls, self.violations = [], [], [], []
            self.page_size = 100
            self.clear()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    @contextlib.contextmanager
    def serving(self, monkeypatch):
        """For a fixture: a clean server for one test, which fails if a request was not valid."""
        self.reset()
        for name, value in self.environment.items():
            monkeypatch.setenv(name, str(value))
        yield self
        assert not self.violations, "\n".join(self.violations)

    def changing_calls(self):
        return [call.action for call in self.calls if call.changes]

    def sent(self, action):
        return [call for call in self.calls if call.action == action]

    def refuse(self, action, response, times=None):
        """Answer an action with `response`, so many times or for good."""
        refused = []

        def hook(call):
            if call.action == action and len(refused) != times:
                refused.append(call)
                return response
            return None

        self.before.append(hook)

    def lose_reply(self, action):
        """Carry the next such call out, and close the connection instead of replying."""

        def hook(call, response):
            with self.mutex:
                if call.action == action and hook in self.after:
                    self.after.remove(hook)
                    raise Drop

        self.after.append(hook)

    def serve(self, method, target, headers, raw):
        url = urlsplit(target)
        try:
            form = "x-www-form" in headers.get("Content-Type", "")
            body = (dict(parse_qsl(raw.decode())) if form else json.loads(raw)) if raw else None
            call = Call(method, unquote(url.path), dict(parse_qsl(url.query)), headers, body, changes=method != "GET")
            self.describe(call)
            return self._through_hooks(call)
        except Drop:
            raise
        except Exception as error:
            cause = str(error) if isinstance(error, Violation) else traceback.format_exc(-2)
            self.violations.append(f"{method} {target}: {cause}")
            return reply({"error": {"code": "Violation", "message": cause}}, 400)

    def _through_hooks(self, call):
        self.calls.append(call)
        for hook in list(self.before):
            if (response := hook(call)) is not None:
                return response
        with self.mutex:
            try:
                response = self.answer(call)
            except Refused as refusal:
                response = refusal.response
            response = response if isinstance(response, Response) else reply(response)
        for hook in list(self.after):
            response = hook(call, response) or response
        return response
