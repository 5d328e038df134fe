"""A private InfluxDB 1.x on loopback, for tests and benchmarks."""

import base64
import socket
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request
from contextlib import ExitStack, contextmanager

USER, PASSWORD = "admin", "pa55-never-shown"
TOKEN = f"{USER}:{PASSWORD}"
CONFIG = """reporting-disabled = true
reporting-enabled = false
bind-address = "127.0.0.1:{backup}"
[meta]
dir = "{folder}/meta"
[data]
dir = "{folder}/data"
wal-dir = "{folder}/wal"
query-log-enabled = false
[coordinator]
query-timeout = "{timeout}"
[monitor]
store-enabled = false
[http]
bind-address = "127.0.0.1:{port}"
auth-enabled = true
log-enabled = false
"""


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Influxd:
    def __init__(self, process, port):
        self.process, self.url, self.buckets = process, f"http://127.0.0.1:{port}", 0

    def request(self, path, body=None, **query):
        headers = {"Authorization": f"Basic {base64.b64encode(TOKEN.encode()).decode()}"}
        request = urllib.request.Request(f"{self.url}/{path}?{urllib.parse.urlencode(query)}", body, headers)
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)

    def command(self, statement):
        return self.request("query", b"", q=statement).read()

    def bucket(self, *lines):
        """Create a database that holds these lines, and return its name."""
        self.buckets += 1
        self.command(f"CREATE DATABASE b{self.buckets}")
        if lines:
            self.request("write", "\n".join(lines).encode(), db=f"b{self.buckets}").read()
        return f"b{self.buckets}"


@contextmanager
def running(folder, timeout="0s"):
    """Start a server on the data in a folder, which may be an earlier server's."""
    port, backup = free_ports(2)
    fresh = not (folder / "meta").exists()
    (folder / "influxdb.conf").write_text(CONFIG.format(folder=folder, port=port, backup=backup, timeout=timeout))
    process = subprocess.Popen(
        ["influxd", "run", "-config", folder / "influxdb.conf"], stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    )
    try:
        server, deadline = Influxd(process, port), time.monotonic() + 60
        while True:
            try:
                server.request("ping").read()
                break
            except urllib.error.URLError:
                assert process.poll() is None and time.monotonic() < deadline, "influxd did not start"
                time.sleep(0.05)
        if fresh:
            server.command(f"CREATE USER {USER} WITH PASSWORD '{PASSWORD}' WITH ALL PRIVILEGES")
        yield server
    finally:
        process.kill()
        process.wait()
