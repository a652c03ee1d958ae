"""A file server on the loopback interface that can break off, stall or ignore ranges."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.redirects = {}, {}
        self.starts = []
        """The offset that each answer with a body began at."""
        self.cuts = []
        """How many bytes each of the next answers sends before it breaks off."""
        self.stalls = False
        """An answer that is cut waits for `release` first."""
        self.release = threading.Event()
        self.ranges = self.tags = True

    def serve(self, name, data):
        self.files[f"/{name}"] = data
        return self.url(name)

    def url(self, name):
        return f"http://127.0.0.1:{self.server_port}/{name}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, self.path.partition("?")[0]
        if path in server.redirects:
            return self._head(302, {"Location": server.redirects[path], "Content-Length": 0})
        if (data := server.files.get(path)) is None:
            return self._head(404, {"Content-Length": 0})
        tag = f'"{hashlib.sha256(data).hexdigest()}"'
        honoured = server.ranges and "Range" in self.headers and self.headers.get("If-Range", tag) == tag
        start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-")) if honoured else 0
        if honoured and start >= len(data):
            return self._head(416, {"Content-Range": f"bytes */{len(data)}", "Content-Length": 0})
        headers = {"Content-Length": len(data) - start, **({"ETag": tag} if server.tags else {})}
        if honoured:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        server.starts.append(start)
        cut = server.cuts.pop(0) if server.cuts else None
        self._head(206 if honoured else 200, headers)
        self.wfile.write(data[start:][:cut])
        return cut is not None and server.stalls and server.release.wait()

    def _head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *arguments):
        pass
