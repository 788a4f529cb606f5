"""Servers on loopback, for the tests and the benchmark."""

import contextlib
import http.server
import socket
import subprocess
import threading
import time
import urllib.parse
import urllib.request
from pathlib import Path


class Nginx:
    """Serves `site` at `url`. The same files are at 256 kB/s under `slow/`, for one request at a
    time under `single/`, and under `private/` for the token `open-sesame-0123456789`."""

    def __init__(self, folder: Path, *, counts: bool = True) -> None:
        self.site, self._log, self._port = folder / "site", folder / "sent.log", free_port()
        self.url = f"http://127.0.0.1:{self._port}/"
        self.site.mkdir()
        kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        # Its worker keeps the caller's user, so that it can read the scratch folders.
        (folder / "nginx.conf").write_text(f"""
            daemon off; user root; pid nginx.pid; error_log error.log; events {{}}
            http {{
                {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
                log_format sent $bytes_sent;
                access_log {"sent.log sent" if counts else "off"};
                limit_conn_zone $binary_remote_addr zone=each:1m;
                sendfile on; keepalive_requests 10000000;
                server {{
                    listen 127.0.0.1:{self._port};
                    root site;
                    location /slow/ {{ alias site/; limit_rate 256k; }}
                    location /single/ {{ alias site/; limit_rate 2m; limit_conn each 1; }}
                    location /private/ {{
                        alias site/;
                        if ($http_authorization != "Bearer open-sesame-0123456789") {{
                            return 401;
                        }}
                    }}
                    location = /sync {{ access_log off; return 204; }}
                }}
            }}""")
        self._command = ["nginx", "-p", folder, "-c", "nginx.conf", "-e", "error.log"]

    @contextlib.contextmanager
    def running(self):
        self._log.touch()
        with running(self._command, self._port), self._log.open() as self._unread:
            yield

    def responses(self) -> list[int]:
        """The sizes of the responses that have ended since the last call, headers included."""
        # Its one worker has logged all earlier responses by the time that it answers.
        urllib.request.urlopen(self.url + "sync").close()
        return [int(line) for line in self._unread.readlines()]

    def sent(self) -> int:
        return sum(self.responses())


class Host(http.server.ThreadingHTTPServer):
    """A static host for `site`, or a proxy that has it for any host. It answers for a file's
    name with the status that `statuses` has for that."""

    def __init__(self, site: Path) -> None:
        self.site = site
        self.statuses: dict[str, int] = {}
        self.authorizations: list[str | None] = []
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/"

    @contextlib.contextmanager
    def running(self):
        with self:
            threading.Thread(target=self.serve_forever, args=[0.01]).start()
            try:
                yield self
            finally:
                self.shutdown()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.authorizations.append(self.headers["authorization"])
        path = self.server.site / urllib.parse.urlsplit(self.path).path[1:]
        status = self.server.statuses.get(path.name, 200 if path.is_file() else 404)
        body = path.read_bytes() if status == 200 else b""
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("content-length", len(body))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *args):
        pass


@contextlib.contextmanager
def running(command, port, **options):
    """Runs a server, from when it listens on `port`."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as server:
        try:
            while not is_listening(port):
                assert server.poll() is None, f"{command[0]} has ended"
                time.sleep(0.01)
            yield
        finally:
            server.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
