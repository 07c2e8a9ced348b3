"""A webhook's receiver on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from workers.config import HOST


class Post(NamedTuple):
    path: str
    headers: dict
    body: bytes
    status: int

    @property
    def data(self):
        return json.loads(self.body)["data"]


class Receiver(ThreadingHTTPServer):
    """Keeps every post. `answer(path, body)` gives its status, or that and headers."""

    request_queue_size = 128

    def __init__(self):
        super().__init__((HOST, 0), _Handler)
        self.url = f"http://{HOST}:{self.server_port}"
        self.posts = []
        self.answer = lambda path, body: 204

    def accepted(self, path="/hook"):
        return [post for post in self.posts if post.path == path and post.status < 300]

    def handle_error(self, *_):
        """A sender may hang up."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        answer = self.server.answer(self.path, json.loads(body))
        status, headers = answer if isinstance(answer, tuple) else (answer, {})
        self.server.posts.append(Post(self.path, dict(self.headers), body, status))
        self.send_response(status)
        for name, value in ({"content-length": "0"} | headers).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
