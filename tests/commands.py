"""Commands in processes of their own. They are forked from one that has done the slow imports, in `warm.py`."""

import multiprocessing
import os
import runpy
import shlex
import sys
import tempfile
from pathlib import Path
from subprocess import CompletedProcess

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.warm"])


def _run(arguments, folder, outputs, environment):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for number, name in enumerate(("out", "err"), 1):
        os.dup2(os.open(Path(outputs, name), os.O_WRONLY | os.O_CREAT), number)
    sys.argv = arguments
    if arguments[0] == "racktwin":
        runpy.run_module("racktwin", run_name="__main__")
    else:
        runpy.run_path(arguments[0], run_name="__main__")


def forked(line, folder, program="racktwin"):
    """Run `racktwin`, or a Python script, with the arguments of a shell line."""
    arguments = [str(program), *shlex.split(line, comments=True)]
    with tempfile.TemporaryDirectory() as outputs:
        process = _CONTEXT.Process(target=_run, args=(arguments, folder, outputs, dict(os.environ)))
        process.start()
        process.join()
        texts = (Path(outputs, name).read_text(encoding="utf-8") for name in ("out", "err"))
        return CompletedProcess(arguments, process.exitcode, *texts)
