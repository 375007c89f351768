"""The examples in the manual run, and its links lead somewhere."""

import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import pytest
from typer.testing import CliRunner

import concilia
from concilia.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_command(line):
    result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@each_page
def test_the_examples_run(page, tmp_path, monkeypatch):
    """Python blocks, and the concilia commands in `bash` blocks, from top to bottom."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("concilia.report.page.page", lambda document: "")
    names = {}
    for language, code in re.findall(r"(?ms)^```(python|bash)\n(.*?)^```", page.read_text()):
        if language == "bash":
            for line in re.findall(r"(?m)^concilia .*", code.replace("\\\n", " ")):
                run_command(line)
            continue
        for library in {"causalml", "econml"} & set(re.findall(r"(?m)^from (\w+)", code)):
            if not find_spec(library):
                pytest.skip(f"needs {library}")
        exec(compile(code, page.name, "exec"), names)


@each_page
def test_the_links_lead_to_files(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_the_readme_shows_what_the_demo_prints(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shown = re.search(r"(?s)```text\n(.*?)```", PAGES[0].read_text())[1]
    assert shown.split() == run_command("concilia demo").split()


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in concilia.__all__ if f"`{name}" not in reference] == []
