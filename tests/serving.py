"""A real `racktwin serve` on loopback."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import httpx


@contextmanager
def serving(folder, *arguments, env=None):
    """Yield a client, whose `process` is the server's."""
    command = [sys.executable, "-m", "racktwin", "serve", "--port", "0", "--json", *map(str, arguments)]
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, text=True, env=os.environ | (env or {})
    ) as process:
        try:
            lines = []
            while lines[-1:] != ["}\n"]:
                lines.append(process.stdout.readline())
                assert lines[-1], "the server did not start"
            with httpx.Client(base_url=json.loads("".join(lines))["url"], timeout=60, trust_env=False) as client:
                client.process = process
                yield client
        finally:
            process.kill()
