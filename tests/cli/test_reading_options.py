"""How the commands read files, and how they stop."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from concilia import cli
from tests.cli.test_commands import COMMAND, FRAME, RECONCILE, outputs, run

pytestmark = pytest.mark.usefixtures("no_charts")


@pytest.fixture(autouse=True)
def scores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.with_columns(site=pl.int_range(1500) % 20 + 101).write_csv("scores.csv")


@pytest.mark.parametrize(
    "line",
    [
        "measure --model m*",
        "audit --label y --model m0",
        "reconcile --label y --model m* --out fit",
        "calibrate --label y --model m0 --out fit",
        "calibrate --label days --model m0 --coverage 0.8 --out fit",
        "effects --label gain --treatment treatment --model m* --propensity 0.5 --out fit",
    ],
)
def test_every_summary_names_the_column_that_was_cut(line):
    notes = json.loads(run(f"{line} scores.csv --group site --json").stdout)["notes"]
    assert any(n.startswith("'site' was cut into 4 ranges") and "--codes" in n for n in notes)


def test_codes_are_groups_of_their_own_in_the_fit_and_after():
    run("calibrate scores.csv --label y --model m0 --group site --codes SITE --out fit")
    (site,) = json.loads(Path("fit/model.json").read_text())["model"]["inputs"]["grouping"][
        "attributes"
    ]
    assert site["levels"] == [str(code) for code in range(101, 121)]
    assert "Note" not in run("apply fit scores.csv --out out.csv").stdout
    assert "add --group" in run("measure scores.csv --model m* --codes site", status=2).stderr


@pytest.mark.parametrize(
    ("content", "flag"),
    [
        (b"p;y\n0,5;1\nx;0\n", "--drop-bad-rows"),
        (b"p;y\n1.234;1\n", "--decimal ,"),
        ("p;y;city\n0,5;1;Москва\n".encode("cp1251"), "--encoding"),
    ],
)
def test_the_command_line_adds_the_option_that_helps(content, flag):
    Path("in.csv").write_bytes(content)
    assert flag in run("audit in.csv --label y --model p", status=2).stderr


def test_apply_takes_an_encoding_booleans_for_digits_and_rounded_scores():
    run("calibrate scores.csv --label y --model m0 --group treatment --out fit")
    Path("new.csv").write_bytes("m0,treatment,city\n1.0000001,True,Łódź\n1,1,x\n".encode("cp1250"))
    notes = json.loads(run("apply fit new.csv --out out.csv --encoding cp1250 --json").stdout)
    assert notes["notes"] == ["The text was read as cp1250."]
    written = pl.read_csv("out.csv")
    assert (written["city"][0], written["prediction"].n_unique()) == ("Łódź", 1)


def test_patterns_are_left_to_us_on_windows(monkeypatch):
    given = {}
    monkeypatch.setattr(cli, "app", given.update)
    monkeypatch.setattr(cli.gc, "set_threshold", lambda _: None)
    cli.main()
    assert given["windows_expand_args"] is False


def stopped(line, patch):
    script = f"import os, pathlib, concilia.report.page as p; p.page = repr; {patch}; {COMMAND[-1]}"
    Path("tmp").mkdir()
    environment = os.environ | {"TMPDIR": str(Path("tmp").resolve())}
    return subprocess.run(
        [sys.executable, "-c", script, *line.split()], capture_output=True, env=environment
    )


def test_an_interrupt_between_the_renames_leaves_files_of_one_run():
    run(RECONCILE)
    before = outputs()
    patch = "pathlib.Path.replace = lambda a, b: (os.replace(a, b), os.kill(os.getpid(), 2))"
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits none.
    assert stopped(f"{RECONCILE} --alpha 0.01", patch).returncode == 130
    assert outputs().keys() == before.keys()
    assert not outputs().items() & before.items()


def test_sigterm_leaves_no_draft_and_no_working_copy():
    patch = "from concilia.files import spool; spool.MEMORY_BYTES = 1"
    done = stopped(RECONCILE, f"{patch}; os.fsync = lambda _: os.kill(os.getpid(), 15)")
    assert (done.returncode, done.stderr) == (143, b"Interrupted.\n")
    assert [path.name for path in Path().rglob("*") if path.is_file()] == ["scores.csv"]
