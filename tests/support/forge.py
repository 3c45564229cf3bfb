"""The comment APIs of GitHub and GitLab on loopback, as their REST docs describe them."""

import itertools
import logging
import threading

from flask import Flask, abort, jsonify, request
from werkzeug.serving import make_server

BOT = {"id": 41898282, "login": "github-actions[bot]", "type": "Bot"}
MEMBER = {"id": 7, "login": "member", "type": "User"}
STRANGER = {"id": 8, "login": "stranger", "type": "User"}
USERS = {"app-token": BOT, "read-only-token": BOT, "member-token": MEMBER}


class Forge:
    def __init__(self, kind):
        self.kind = kind
        self.comments = []
        self.requests = []
        self.faults = []
        """`(method, status, headers, message, takes_effect)`, each used once."""
        self._ids = itertools.count(1000)
        self.app = app = Flask(__name__)
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        if kind == "github":
            root, listing = "", "/repos/org/infra/issues/5/comments"
            app.patch("/repos/org/infra/issues/comments/<int:number>")(self._edit)
        else:
            root, listing = "/api/v4", "/api/v4/projects/42/merge_requests/5/notes"
            app.put(f"{listing}/<int:number>")(self._edit)
        app.get(f"{root}/user")(self._user)
        app.get(listing)(self._list)
        app.post(listing)(self._create)
        app.before_request(self._guard)
        self._server = make_server("127.0.0.1", 0, app, threaded=True)
        self.url = f"http://127.0.0.1:{self._server.port}{root}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()

    @property
    def environment(self):
        if self.kind == "github":
            names = {"GITHUB_API_URL": self.url, "GITHUB_REPOSITORY": "org/infra", "GITHUB_REF": "refs/pull/5/merge"}
            return names | {"GITHUB_TOKEN": "app-token"}
        names = {"CI_API_V4_URL": self.url, "CI_MERGE_REQUEST_PROJECT_ID": "42", "CI_MERGE_REQUEST_IID": "5"}
        return names | {"GITLAB_CI": "true", "CI_PROJECT_ID": "43", "GITLAB_TOKEN": "member-token"}

    def add(self, body, user=STRANGER):
        self.comments.append({"id": next(self._ids), "body": body, "user" if self.kind == "github" else "author": user})
        return self.comments[-1]

    @property
    def _token(self):
        return request.headers.get("Authorization", "").removeprefix("Bearer ")

    def _guard(self):
        self.requests.append(request.method)
        if self._token not in USERS:
            return {"message": "Bad credentials"}, 401
        if self.faults and self.faults[0][0] == request.method:
            _, status, headers, message, takes_effect = self.faults.pop(0)
            if takes_effect:
                self._create()
            return {"message": message}, status, headers
        if request.method != "GET" and self._token == "read-only-token":
            return {"message": "Resource not accessible by integration"}, 403
        if request.method != "GET" and len(request.json["body"]) > (65_536 if self.kind == "github" else 1_000_000):
            return {"message": "Validation Failed"}, 422
        return None

    def _user(self):
        if self.kind == "github" and USERS[self._token] is BOT:
            return {"message": "Resource not accessible by integration"}, 403
        return USERS[self._token]

    def _list(self):
        size = min(request.args.get("per_page", 30 if self.kind == "github" else 20, int), 100)
        page = request.args.get("page", 1, int)
        ordered = self.comments if self.kind == "github" else self.comments[::-1]
        response = jsonify(ordered[(page - 1) * size : page * size])
        if page * size < len(ordered):
            response.headers["Link"] = f'<{request.base_url}?per_page={size}&page={page + 1}>; rel="next"'
        return response

    def _create(self):
        return self.add(request.json["body"], USERS[self._token]), 201

    def _edit(self, number):
        comment = next((comment for comment in self.comments if comment["id"] == number), None) or abort(404)
        comment["body"] = request.json["body"]
        return comment
