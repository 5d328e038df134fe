"""Stand-ins for InfluxDB 2.x and 3: a proxy before a real 1.x, which changes what their source does otherwise.

Paths are those of the repository influxdata/influxdb. The version "" is a cloud service that runs the code of 3.7.
"""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pandas as pd


def _error(text):
    return [{"results": [{"statement_id": 0, "error": text}]}]


def _documents(influx, version, query):
    statement, times = query["q"], pd.to_datetime(re.findall(r"'(\d{4}-[^']+)'", query["q"]))
    # v1/coordinator/statement_executor.go: executeShowTagKeys looks only for the default mapping.
    if version.startswith("v2") and statement.startswith("SHOW TAG KEYS") and query.get("rp"):
        return _error(f"default retention policy not set for: {query['db']}")
    # 3 Core reads at most 432 files of ten minutes, and has none of these statements.
    if version.startswith("3") and (
        re.search("SLIMIT|SHOW SERIES", statement) or times.max() - times.min() > pd.Timedelta(hours=72)
    ):
        return _error("not supported")
    # influxdb3_server/src/http/v1.rs: the query's parameters are not passed on.
    passed = {key: value for key, value in query.items() if key != "params" or version != "3.2.0"}
    return [json.loads(line) for line in influx.request("query", **passed)]


def _body(version, documents, chunked):
    """Return a reply's bytes, and whether it then breaks off."""
    results = [document["results"][0] for document in documents]
    if version.startswith("v2"):
        return b"".join(json.dumps(document).encode() + b"\n" for document in documents), False
    if version == "3.2.0":
        # The same file: no chunk says that more follow, each ends in CRLF, and `push_row` fails on a null tag.
        tags = [series.get("tags", {}) for result in results for series in result.get("series", ())]
        lines = [{"results": [{key: value for key, value in result.items() if key != "partial"}]} for result in results]
        uneven = len({sum(map(bool, own.values())) for own in tags}) > 1
        return b"".join(json.dumps(line).encode() + b"\r\n" for line in lines), uneven
    # iox_v1_query_api/src/response: chunked.rs has no chunk for an empty result, and json.rs puts nothing between two.
    empty = chunked and not any("series" in result or "error" in result for result in results)
    return b"" if empty else b"".join(json.dumps(document).encode() for document in documents), False


@contextmanager
def standing_in(influx, version):
    """Yield a server with its `url`, the requests that it has `seen`, and a list of `trouble` that it answers first."""
    state = SimpleNamespace(seen=[], trouble=[])

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            url = urlsplit(self.path)
            query, status, body, headers, breaks = dict(parse_qsl(url.query)), 204, b"", [], False
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            state.seen.append({"path": url.path, "query": query, "token": self.headers["Authorization"]})
            if url.path != "/ping" and state.trouble:
                status, body, *headers = state.trouble.pop(0)
            elif url.path == "/query":
                status, (body, breaks) = 200, _body(version, _documents(influx, version, query), "chunked" in query)
            elif url.path == "/api/v2/write":
                influx.request("write", sent, db=query["bucket"].partition("/")[0], precision="n").read()
            self.send_response(status)
            for name, value in {
                "X-Influxdb-Version": version,
                "Content-Length": len(body) + breaks,
                **dict(*headers),
            }.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = answer

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        state.url = f"http://127.0.0.1:{http.server_port}"
        try:
            yield state
        finally:
            http.shutdown()
