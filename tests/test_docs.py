"""The docs' commands and code run, and their reference tables match the schemas."""

import re
import runpy
import shlex
import subprocess
import sys

import pytest

from tests.helpers import ROOT

PAGES = {path.name: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


@pytest.mark.parametrize("page", sorted(name for name in PAGES if blocks(name, "sh") or blocks(name, "python")))
def test_what_a_page_shows_runs(page, tmp_path):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith("racktwin ")]
    commands = [["-m", *shlex.split(line, comments=True)] for line in lines] + [
        ["-c", code] for code in blocks(page, "python")
    ]

    for command in commands:
        done = subprocess.run([sys.executable, *command], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, (command, done.stderr)


@pytest.mark.parametrize("page", ["site-file.md", "scenarios.md"])
def test_reference_tables_are_current(page):
    assert runpy.run_path(ROOT / "docs/reference.py")["page"](page) == PAGES[page], "run: python docs/reference.py"
