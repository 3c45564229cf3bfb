"""A replica that tells what it received. It also streams, upgrades to a raw echo, and notes hang-ups."""

import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

hung_up, posts = [], []


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.path == "/early":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\ngo\n")
            self.wfile.write(self.rfile.read(5))
            return
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        posts.extend(body.decode().split()[:1])
        if self.headers.get("Upgrade"):
            self.wfile.write(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
            for line in self.rfile:
                self.wfile.write(line)
        elif self.path == "/stream":
            # With a length, which a proxy takes for leave to buffer.
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 1000\r\n\r\nfirst\n")
            self.rfile.read()
            hung_up.append(self.path)
        elif self.path == "/silent":
            self.rfile.read()
        elif self.path != "/drop":
            facts = {"pid": os.getpid(), "headers": dict(self.headers), "body": body.decode(), "hung_up": hung_up}
            text = json.dumps({**facts, "posts": posts}).encode()
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(text), text))
            return
        self.close_connection = True

    do_POST = do_GET


ThreadingHTTPServer.request_queue_size = 64
ThreadingHTTPServer(("127.0.0.1", int(os.environ["SKYPLAN_PORT"])), Handler).serve_forever()
