"""A private Prometheus or VictoriaMetrics on loopback, which holds given samples and scrapes nothing."""

import subprocess
import time
from contextlib import contextmanager

import httpx

from tests.influxd import free_ports


def _wait_for(condition, process):
    deadline = time.monotonic() + 60
    while True:
        try:
            if condition():
                return
        except httpx.TransportError:
            pass
        assert process.poll() is None and time.monotonic() < deadline, "the server did not start"
        time.sleep(0.05)


@contextmanager
def running(program, folder, samples, *flags):
    """Yield a server's address. A sample is a series as text, a value, and its seconds since 1970."""
    address, samples = f"127.0.0.1:{free_ports(1)[0]}", sorted(samples, key=lambda one: (one[0], one[2]))
    if program == "prometheus":
        (folder / "samples").write_text(
            "".join(f"{name} {value} {at_s}\n" for name, value, at_s in samples) + "# EOF\n"
        )
        (folder / "empty.yml").write_text("")
        loading = ["promtool", "tsdb", "create-blocks-from", "--max-block-duration=2000h", "openmetrics"]
        subprocess.run([*loading, folder / "samples", folder / "data"], check=True, capture_output=True)
        own = [f"--config.file={folder}/empty.yml", f"--storage.tsdb.path={folder}/data"]
        own += [f"--web.listen-address={address}", "--storage.tsdb.retention.time=100y"]
    else:
        own = [f"-storageDataPath={folder}/data", f"-httpListenAddr={address}", "-retentionPeriod=100y"]
    process = subprocess.Popen([program, *own, *flags], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        with httpx.Client(base_url=f"http://{address}", trust_env=False) as client:
            _wait_for(lambda: client.get("/api/v1/labels").is_success, process)
            if program != "prometheus":
                lines = "".join(f"{name} {value} {round(1000 * at_s)}\n" for name, value, at_s in samples)
                client.post("/api/v1/import/prometheus", content=lines).raise_for_status()
                names = {name.partition("{")[0] for name, _, _ in samples}

                def all_there():
                    client.get("/internal/force_flush")
                    return set(client.get("/api/v1/label/__name__/values?start=1").json()["data"]) == names

                _wait_for(all_there, process)
        yield f"http://{address}"
    finally:
        process.kill()
        process.wait()
