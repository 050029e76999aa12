"""A folder served on loopback, by a server that can be told to misbehave."""

import base64
import http.server
import ssl
import threading
import time
from urllib.parse import unquote, urlsplit


class _Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        server, path = self.server, unquote(urlsplit(self.path).path)
        server.requests.append((self.path, self.headers))
        server.times.append(time.monotonic())
        wanted = server.login and f"Basic {base64.b64encode(server.login.encode()).decode()}"
        file = server.folder / (path + "index.html" * path.endswith("/")).lstrip("/")
        fault = next(
            (faults.pop(0) for end, faults in server.faults.items() if path.endswith(end) and faults), None
        )
        if wanted and self.headers["Authorization"] != wanted:
            self._answer(401)
        elif isinstance(fault, int):
            self._answer(fault)
        elif isinstance(fault, tuple):
            self._answer(fault[0], **fault[1])
        elif fault and fault != "cut":
            self._answer(302, Location=fault)
        elif not file.is_file():
            self._answer(404)
        else:
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.ranges else 0
            self._answer(206 if start else 200, file.read_bytes()[start:], cut=fault == "cut")

    def _answer(self, status, body=b"", cut=False, **headers):
        self.send_response(status)
        for name, text in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, text)
        if self.path.endswith("/"):
            self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut else body)


class IndexServer(http.server.ThreadingHTTPServer):
    """`faults` maps the end of a path to what its next requests get.

    That is a status, a status with headers, "cut", or a URL to go to.
    """

    def __init__(self, folder, *, login=None, certificate=None, ranges=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.login, self.ranges = folder, login, ranges
        self.requests, self.faults = [], {}
        self.times = []
        self.root = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        self.url = f"{self.root}/simple"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()
