"""The docs' commands and code run, and their reference tables match the schemas."""

import re
import runpy
from pathlib import Path

import pytest

from tests.commands import forked
from tests.helpers import ROOT

PAGES = {path.name: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


@pytest.mark.parametrize("page", sorted(name for name in PAGES if blocks(name, "sh") or blocks(name, "python")))
def test_what_a_page_shows_runs(page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for language, text in re.findall(r"```(sh|python|toml)\n(.*?)```", PAGES[page], re.DOTALL):
        commands = []
        if language == "toml" and (named := re.match(r"# (\w+\.toml)\n", text)):
            (tmp_path / named[1]).write_text(text, encoding="utf-8")
        elif language == "python":
            (tmp_path / "shown.py").write_text(text, encoding="utf-8")
            commands = [("", tmp_path, "shown.py")]
        elif language == "sh":
            commands = [
                (line, tmp_path) for line in re.findall(r"^racktwin (.*)", text.replace("\\\n", ""), re.MULTILINE)
            ]
        for command in commands:
            done = forked(*command)
            assert done.returncode == 0, (command, done.stderr)


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    folder = ROOT if page == "README.md" else ROOT / "docs"
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        assert (folder / target).exists(), target
        titles = re.findall(r"^#+ (.*)", PAGES[Path(target).name or page], re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@pytest.mark.parametrize("page", ["site-file.md", "scenarios.md", "planning.md"])
def test_reference_tables_are_current(page):
    assert runpy.run_path(f"{ROOT}/docs/reference.py")["page"](page) == PAGES[page], "run: python docs/reference.py"
