"""One worker's speed, beside an empty FastAPI route in the same server: python benchmarks/service.py"""

import json
import multiprocessing
import random
import socket
import statistics
import tempfile
import time

import httpx
import uvicorn

from racktwin.agents.advice import Advisor
from racktwin.api import create_app

CONNECTIONS, EACH = 8, 125


def serve(listener, state):
    app = create_app(Advisor(state=state, at="2023-06-05T09:20Z"))

    @app.post("/empty")
    async def empty():
        return {}

    app.router.routes.insert(0, app.router.routes.pop())
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def per_second(address, path):
    """Keep several requests in flight from a client that does almost nothing."""
    rng, requests = random.Random(0), []
    for _ in range(CONNECTIONS * EACH):
        body = json.dumps({"gpus": 2 ** rng.randrange(7), "duration_h": rng.uniform(0.5, 24)})
        head = (
            f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
        )
        requests.append(f"{head}\r\n\r\n{body}".encode())
    links = [socket.create_connection(address).makefile("rwb") for _ in range(CONNECTIONS)]
    began = time.perf_counter()
    while requests:
        for link in links:
            link.write(requests.pop())
            link.flush()
        for link in links:
            head = list(iter(link.readline, b"\r\n"))
            assert b" 200 " in head[0]
            link.read(next(int(line[15:]) for line in head if line.startswith(b"content-length")))
    return CONNECTIONS * EACH / (time.perf_counter() - began)


def share(address):
    rounds = [(per_second(address, "/v1/recommendations"), per_second(address, "/empty")) for _ in range(9)]
    return statistics.median(own / empty for own, empty in rounds), statistics.median(own for own, _ in rounds)


def main():
    listener = socket.socket(proto=socket.IPPROTO_TCP)
    listener.bind(("127.0.0.1", 0))
    listener.listen()
    with tempfile.TemporaryDirectory() as state:
        server = multiprocessing.Process(target=serve, args=(listener, state))
        server.start()
        try:
            client = httpx.Client(base_url="http://{}:{}".format(*listener.getsockname()), timeout=120, trust_env=False)
            client.get("/healthz")
            none, rate = share(listener.getsockname())
            print(f"no bookings: {none:.2f} x the empty route's requests/s (target 0.25); {rate:,.0f} a second")
            for _ in range(10):
                answers = client.post("/v1/recommendations", json=[{"gpus": 1, "duration_h": 2, "book": True}] * 1000)
                assert all(answer["booking_id"] for answer in answers.json())
            print(f"10,000 bookings: {none / share(listener.getsockname())[0]:.2f} x as slow (target 2)")
        finally:
            server.kill()


if __name__ == "__main__":
    main()
