"""The kernel cache, tried on a copy of the package with a small kernel of its own."""

import importlib
import inspect
import os
import pkgutil
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import racktwin
from racktwin.jit.cache import sources_of
from tests.helpers import ROOT

PROBE = """
from racktwin.jit import jit_entry
from racktwin.twin.engine.nested.callee import factor
from racktwin.twin.physics.electrical import diesel_l_per_h
from neighbour import offset

@jit_entry
def litres():
    return diesel_l_per_h(0.0, 1000.0) * factor() + offset()
"""
CALLEE = "from racktwin.jit import inlined\n@inlined\ndef {}():\n    return {}\n"


@pytest.fixture
def run_probe(tmp_path):
    shutil.copytree(ROOT / "racktwin", tmp_path / "racktwin", ignore=shutil.ignore_patterns("__pycache__"))
    # The probe has no use for the twin's own imports, which take seconds.
    (tmp_path / "racktwin/twin/__init__.py").write_text("")
    (tmp_path / "probe.py").write_text(PROBE)
    (tmp_path / "neighbour.py").write_text(CALLEE.format("offset", 0.0))
    (tmp_path / "racktwin/twin/engine/nested").mkdir()
    (tmp_path / "racktwin/twin/engine/nested/callee.py").write_text(CALLEE.format("factor", 1.0))

    def run(cache, first=""):
        code = first + "from probe import litres; print(litres(), sum(litres.stats.cache_hits.values()))"
        env = {**os.environ, "RACKTWIN_CACHE": str(cache), "PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.run(
            [sys.executable, "-c", code], cwd=tmp_path, env=env, capture_output=True, text=True, check=True
        ).stdout.split()

    return run


@pytest.mark.slow
def test_kernels_compile_once_and_again_when_a_callee_in_another_file_changes(run_probe, tmp_path):
    assert run_probe(tmp_path / "cache") == ["0.232", "0"]
    assert run_probe(tmp_path / "cache") == ["0.232", "1"]

    physics = tmp_path / "racktwin/twin/physics/electrical.py"
    physics.write_text(physics.read_text().replace("0.232", "0.5"))

    assert run_probe(tmp_path / "cache") == ["0.5", "0"]

    (tmp_path / "racktwin/twin/engine/nested/callee.py").write_text(CALLEE.format("factor", 4.0))
    assert run_probe(tmp_path / "cache") == ["2.0", "0"]

    (tmp_path / "neighbour.py").write_text(CALLEE.format("offset", 1.0))
    assert run_probe(tmp_path / "cache") == ["3.0", "0"]
    assert not list((tmp_path / "racktwin").rglob("*.nb[ci]"))


@pytest.mark.slow
def test_kernels_run_where_nothing_can_be_cached(run_probe, tmp_path):
    assert run_probe(tmp_path / "probe.py" / "not-a-folder") == ["0.232", "0"]


SERVERS = """
import numpy as np
from racktwin.jit import jit_entry
from racktwin.twin.engine.state.thermal import Hall, ServerGroup
from racktwin.twin.engine.thermal.servers import _run_group

@jit_entry
def solve(groups, halls, load, chip, warmth, scratch):
    # Two calls, as in the engine, so that it is not inlined.
    if _run_group(groups[0], halls[0], load, chip, warmth, scratch, 300.0) > 1e9:
        _run_group(groups[0], halls[0], load, chip, warmth, scratch, 1.0)

random, groups, halls = np.random.default_rng(0).random, ServerGroup.array(1), Hall.array(1)
for records in (groups, halls):
    for name in records.dtype.names:
        records[name] = random()
for servers in range(1, 99):
    groups["gpus"], groups["end"], groups["liquid"] = 8, servers, servers % 2
    solve(groups, halls, random((9, 99), np.float32), np.zeros((2, 99)), random(99), random((3, 99)))
    print(*(groups[name].item() for name in ("it_w", "gpu_w", "fans_w", "supply_w")))
"""


@pytest.mark.slow
def test_the_process_that_compiles_rounds_as_those_that_load_its_code(run_probe, tmp_path):
    (tmp_path / "servers.py").write_text(SERVERS)

    compiled, loaded = (run_probe(tmp_path / "cache", "import servers; ") for _ in range(2))

    assert compiled[:-1] == loaded[:-1] and (compiled[-1], loaded[-1]) == ("0", "1")


DAMAGE = {
    "empty": lambda raw: b"",
    "cut": lambda raw: raw[: len(raw) // 2],
    "overwritten": lambda raw: raw[: len(raw) // 4] + bytes(len(raw) // 4) + raw[2 * (len(raw) // 4) :],
}


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["nbc", "nbi"])
def test_a_damaged_file_in_the_cache_is_compiled_again_and_replaced(run_probe, tmp_path, suffix):
    run_probe(tmp_path / "cache")
    (file,) = (tmp_path / "cache").rglob(f"*.{suffix}")

    for damaged in DAMAGE.values():
        file.write_bytes(damaged(file.read_bytes()))
        assert run_probe(tmp_path / "cache") == ["0.232", "0"]

    assert run_probe(tmp_path / "cache") == ["0.232", "1"]


# File modes do not stop root, so this refuses writes as a read-only mount does.
READ_ONLY = """
import errno, os, sys
def refuse(event, args):
    writes = event == "os.mkdir" or event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)
    if writes and str(args[0]).startswith(os.environ["RACKTWIN_CACHE"]):
        raise OSError(errno.EROFS, "Read-only file system")
sys.addaudithook(refuse)
"""


@pytest.mark.slow
def test_a_warm_cache_is_used_where_it_cannot_be_written(run_probe, tmp_path):
    assert run_probe(tmp_path / "cache", READ_ONLY) == ["0.232", "0"]
    assert not (tmp_path / "cache").exists()
    run_probe(tmp_path / "cache")

    assert run_probe((tmp_path / "cache").rename(tmp_path / "mounted"), READ_ONLY) == ["0.232", "1"]


def ours(value):
    return str(getattr(value, "__module__", None)).startswith("racktwin")


def files_reached(function, seen):
    """Add the file of a kernel, and those of all functions that it calls."""
    function = inspect.unwrap(function)
    if function not in seen and function.__name__ != "<lambda>":
        seen[function] = Path(inspect.getfile(function))
        for value in map(function.__globals__.get, function.__code__.co_names):
            if ours(value) and inspect.isfunction(inspect.unwrap(value)):
                files_reached(value, seen)
    return set(seen.values())


def test_the_key_of_every_entry_point_covers_all_that_it_calls():
    names = [found.name for found in pkgutil.walk_packages(racktwin.__path__, "racktwin.")]
    modules = [
        importlib.import_module(name) for name in names if "@jit_entry" in Path(find_spec(name).origin).read_text()
    ]
    options = {
        value: getattr(value, "targetoptions", {})
        for module in modules
        for value in vars(module).values()
        if callable(value) and ours(value)
    }
    entries = [value for value in options if options[value].get("nogil")]

    assert len(entries) > 15
    for entry in entries:
        assert files_reached(entry, {}) <= set(sources_of(Path(inspect.getfile(entry.py_func)).parent)), entry
