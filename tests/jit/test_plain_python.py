"""With NUMBA_DISABLE_JIT=1 the kernels run as plain Python, and give what the compiled ones do."""

import json
import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT


def figures():
    """Run jobs, inference, sleep, server failures, an outage and overheating on a small site, and then the envs."""
    from racktwin.envs import TwinEnv
    from racktwin.telemetry import load_scenario
    from racktwin.twin import Fault, availability, simulate

    settings = {"racks.servers": 72, "scheduler.sleep_after_minutes": 5, "power.redundancy": "2N"}
    failing = {"faults.servers": True, "faults.plant": True, "faults.per_1000_server_days": 500}
    site, inputs = load_scenario("hybrid-40kw", days=0.25, settings=settings | failing).only()
    run = simulate(site, inputs.with_faults(Fault("utility", 3000, 1), Fault("pump:all", 20_000, 30)))
    names = ("facility_kwh", "generator_kwh", "useful_gpu_hours", "jobs_finished", "server_failures", "overheat_c_h")
    found = {name: run.summary[name] for name in names} | {"outages": availability(site, 300)["mains_losses"]}
    for task in ("cooling", "scheduling", "placement", "placement-v1"):
        env = TwinEnv(task, days=1, settings={"racks.servers": 8})
        env.reset(seed=0), env.action_space.seed(0)
        found[task] = sum(env.step(env.action_space.sample())[1] for _ in range(3))
    return found


@pytest.mark.slow
def test_a_small_site_gives_the_same_without_the_jit():
    code = f"import json, runpy; print(json.dumps(runpy.run_path({__file__!r})['figures']()))"
    env = os.environ | {"NUMBA_DISABLE_JIT": "1"}

    done = subprocess.run(
        [sys.executable, "-W", "error::RuntimeWarning", "-c", code], cwd=ROOT, env=env, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr
    # NumPy keeps single precision in some sums of a server's load, where Numba widens it.
    assert json.loads(done.stdout) == pytest.approx(figures(), rel=1e-4)
    assert all(json.loads(done.stdout).values())
