"""A local HTTP server that stands in for a publisher of models."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from stimlab.models.catalog import RemoteFile


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        name = self.path.rpartition("/")[2]
        start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        server.requests.append((name, start))
        if name not in server.files:
            self.send_error(404)
            return
        content = server.files[name][start if server.supports_ranges else 0 :]
        self.send_response(206 if server.supports_ranges else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: server.max_response_bytes])

    def log_message(self, *_):
        pass


@contextmanager
def serve_files(files):
    """Serve each of `files` (name: bytes) below any directory."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files = files
        server.requests = []  # each file's name and first byte
        server.supports_ranges = True
        server.max_response_bytes = None  # after these, the connection is dropped
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def pin_files(files):
    return tuple(
        RemoteFile(name, len(content), hashlib.sha256(content).hexdigest())
        for name, content in files.items()
    )
