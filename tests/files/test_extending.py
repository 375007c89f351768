"""Writing a file again with new columns."""

import datetime
import decimal
import json
import subprocess
import sys

import polars as pl
import pytest

from concilia.errors import InputError
from concilia.files import text
from concilia.files.table_file import open_file

SUFFIXES = [".csv", ".tsv", ".parquet", ".jsonl", ".xlsx"]


def halve(batch):
    return batch.select(prediction=pl.col("p") / 2)


def extend(folder, content, out="out.csv", **options):
    (folder / "in.csv").write_bytes(content.encode())
    return open_file(folder / "in.csv", ["p"]).extend(folder / out, halve, ["p"], **options)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('id,p,note\n007,0.50," a,\nb"\n', 'id,p,note,prediction\n007,0.50," a,\nb",0.25\n'),
        ("title\r\nid;p\r\n007;0,5\r\n", "id;p;prediction\n007;0,5;0,25\n"),
        ("\ufeff,x,x,p\n0,a,b,50%\n", "\ufeff,x,x,p,prediction\n0,a,b,50%,0.25\n"),
        ("p,Prediction\n1,old\n", "p,Prediction,prediction_2\n1,old,0.5\n"),
        (
            "p,=x,b,c,d\n-3.5,=1+1,+x,-2+3,@x\n",
            "p,'=x,b,c,d,prediction\n-3.5,'=1+1,'+x,'-2+3,'@x,-1.75\n",
        ),
    ],
)
def test_csv_keeps_what_was_typed_and_runs_nothing(tmp_path, content, expected):
    written = extend(tmp_path, content)
    assert (tmp_path / "out.csv").read_bytes().decode() == expected
    assert written.rows == 1
    assert expected.split("\n")[0].endswith(written.columns[0])


@pytest.mark.parametrize("suffix", SUFFIXES[2:])
def test_other_formats_hold_text_exactly(tmp_path, suffix):
    extend(tmp_path, "id,p,note\n007,0.5,=1+1\n008,1,{=1+1}\n", "out" + suffix)
    frame = open_file(tmp_path / f"out{suffix}").read(["prediction"], [], ["id", "note"]).frame
    assert frame.rows() == [(0.25, "007", "=1+1"), (0.5, "008", "{=1+1}")]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_parquet_of_any_types_can_be_written(tmp_path, suffix):
    table = pl.DataFrame(
        {
            "p": pl.Series([0.5, 1], dtype=pl.Float32),
            "id": [2**62 + 1, None],
            "tags": [["a"], None],
            "kind": pl.Series(["=x", "y"], dtype=pl.Categorical),
            "when": [datetime.datetime(2024, 1, 31, 12, tzinfo=datetime.UTC), None],
            "wait": [datetime.timedelta(1), None],
            "cost": [decimal.Decimal("-1.50"), None],
            "raw": [b"\xff", None],
        }
    )
    table.write_parquet(tmp_path / "in.parquet")
    out = tmp_path / f"out{suffix}"
    open_file(tmp_path / "in.parquet").extend(out, halve, ["p"])
    if suffix == ".parquet":
        assert pl.read_parquet(out).drop("prediction").equals(table)
    else:
        frame = open_file(out).read(["prediction"], attributes=["id"], covariates=["cost"]).frame
        assert frame.rows() == [(0.25, str(2**62 + 1), -1.5), (0.5, None, None)]


def test_json_lines_keep_their_types_and_late_keys(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "HEAD_BYTES", 64)
    late = {"p": 0.5, "id": 2**62 + 1, "ok": True, "tags": [1, 2], "more": {"a": "b"}}
    extend(tmp_path, '{"p":1}\n' * 300 + json.dumps(late), "out.jsonl")
    last = (tmp_path / "out.jsonl").read_text().splitlines()[-1]
    assert json.loads(last) == late | {"prediction": 0.25}


def test_every_batch_is_typed_alike(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "HEAD_BYTES", 64)
    (tmp_path / "in.csv").write_text("p,age,band\n" + "1,,1\n" * 50 + "x,1,1\n" + "1,30,a\n" * 50)
    schemas = []
    written = open_file(tmp_path / "in.csv").extend(
        tmp_path / "out.parquet",
        lambda batch: schemas.append(batch.dtypes) or halve(batch),
        ["p"],
        {"age": True, "band": False},
        drop_bad_rows=True,
    )
    assert len(schemas) > 1
    assert all(dtypes == [pl.Float64, pl.Float64, pl.String] for dtypes in schemas)
    assert (written.rows, written.dropped) == (100, 1)
    assert pl.read_parquet(tmp_path / "out.parquet").height == 100


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_late_bad_cell_leaves_the_earlier_output(tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(text, "HEAD_BYTES", 64)
    out = tmp_path / f"out{suffix}"
    out.write_text("earlier")
    with pytest.raises(InputError, match="line 502"):
        extend(tmp_path, "p\n" + "1\n" * 500 + "oops\n", out.name)
    assert out.read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 2


FULL_DISK = """
import resource, sys
import polars as pl
from concilia.files.table_file import open_file

resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
for out in sys.argv[1:]:
    try:
        open_file("in.csv").extend(out, lambda batch: batch / 7, ["p"])
    except OSError:
        print("refused")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_full_disk_leaves_the_earlier_output(tmp_path):
    pl.DataFrame({"p": range(2000)}).write_csv(tmp_path / "in.csv")
    outs = [tmp_path / f"out{suffix}" for suffix in SUFFIXES]
    for out in outs:
        out.write_text("earlier")
    run = subprocess.run(
        [sys.executable, "-c", FULL_DISK, *outs], cwd=tmp_path, capture_output=True
    )
    assert run.stdout.split() == [b"refused"] * len(outs), run.stderr.decode()
    assert [out.read_text() for out in outs] == ["earlier"] * len(outs)
    assert len(list(tmp_path.iterdir())) == len(outs) + 1


def test_the_output_is_never_part_of_the_input(tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    part = data / "part.parquet"
    pl.DataFrame({"p": [1.0]}).write_parquet(part)
    (tmp_path / "soft.parquet").symlink_to(part)
    (tmp_path / "hard.parquet").hardlink_to(part)
    for source, out, message in [
        (part, part, "is the input"),
        (part, tmp_path / "soft.parquet", "is the input"),
        (data, tmp_path / "hard.parquet", "is the input"),
        (data, data / "new.csv", "part of the input"),
        (data / "*.parquet", data / "new.parquet", "part of the input"),
        (part, tmp_path / "out.pdf", "End it in one of .csv"),
        (part, tmp_path / "nowhere" / "out.csv", "does not exist"),
    ]:
        with pytest.raises(InputError, match=message):
            open_file(source).extend(out, halve, ["p"])
