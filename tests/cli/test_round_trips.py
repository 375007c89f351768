"""Random tables through every format, container and scheduler."""

import csv
import datetime as dt
import json
import re
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import openpyxl
import polars as pl
import pytest
from distributed import LocalCluster
from numpy.testing import assert_allclose

import concilia as cc
from concilia.files import spool
from tests.cli.test_commands import run

FORMATS = ["csv", "tsv", "parquet", "jsonl", "xlsx"]
NAMES = ["id", "Größe", "a b", "^x$", "*", "x,y", 'say "hi"', "名前", "0", "prediction", "a.b"]
WORDS = ["007", "1.10", "NA", "a,b", 'q"q', "two\nlines", "é", "北京", " pad ", "true", "1e5"]
START = dt.datetime(2024, 1, 1)
KINDS = [
    lambda n: n - 500,
    lambda n: n / 8,
    lambda n: n % 2 == 0,
    lambda n: WORDS[n % len(WORDS)],
    lambda n: (START + dt.timedelta(n)).date(),
    lambda n: START + dt.timedelta(n, n + 1),
    lambda n: dt.time(n % 24, n % 60),
    lambda n: dt.timedelta(hours=n),
]
MORE_KINDS = [lambda n: 2**62 + n, lambda n: [n, n + 1], lambda n: {"a": n, "b": [str(n)]}]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, no_charts):
    monkeypatch.chdir(tmp_path)


def save(columns, path):
    """With other libraries than those that read it, where there are any."""
    rows = list(zip(*columns.values(), strict=True))
    suffix = Path(path).suffix
    if suffix == ".parquet":
        pl.DataFrame({name: pl.Series(cells) for name, cells in columns.items()}).write_parquet(
            path
        )
    elif suffix == ".jsonl":
        lines = (json.dumps(dict(zip(columns, row, strict=True)), default=str) for row in rows)
        Path(path).write_text("\n".join(lines))
    elif suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in [list(columns), *rows]:
            book.active.append(row)
        book.save(path)
    else:
        with Path(path).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, "excel-tab" if suffix == ".tsv" else "excel").writerows(
                [columns, *rows]
            )


def load(path):
    """The header and the rows. An empty cell of CSV is None."""
    suffix = Path(path).suffix
    if suffix == ".parquet":
        frame = pl.read_parquet(path)
        return [frame.columns, *map(list, frame.rows())]
    if suffix == ".jsonl":
        records = list(map(json.loads, Path(path).read_bytes().splitlines()))
        return [list(records[0]), *(list(record.values()) for record in records)]
    if suffix == ".xlsx":
        return list(map(list, openpyxl.load_workbook(path).active.values))
    with Path(path).open(newline="", encoding="utf-8") as file:
        rows = csv.reader(file, "excel-tab" if suffix == ".tsv" else "excel")
        return [[cell or None for cell in row] for row in rows]


def is_same(given, written):
    """Equal, or the same value as text where a format has no such type."""
    if isinstance(given, str) and isinstance(written, int | float):
        return float(given) == written
    if isinstance(given, dt.date) and isinstance(written, dt.date | str):
        return dt.datetime.fromisoformat(str(given)) == dt.datetime.fromisoformat(str(written))
    if isinstance(given, str) or not isinstance(written, str):
        return given == written and isinstance(given, bool) == isinstance(written, bool)
    if isinstance(given, dt.timedelta):
        units = {"D": 86400, "H": 3600, "S": 1}
        parts = re.findall(r"(\d+)([DHS])", written)
        return given.total_seconds() == sum(int(count) * units[unit] for count, unit in parts)
    return str(given) == written if isinstance(given, dt.time) else given == json.loads(written)


@pytest.mark.parametrize("source", FORMATS)
@pytest.mark.parametrize(("seed", "width"), [(0, 1), (1, 9), (2, 40), (3, 1998)])
def test_apply_gives_every_cell_back(source, seed, width):
    random = np.random.default_rng([seed, FORMATS.index(source)])
    kinds, height = KINDS + MORE_KINDS * (source != "xlsx"), 2 if width > 1000 else 12
    columns = {"score": (random.integers(0, 65, height) / 64).tolist()}
    for name in [*random.permutation(NAMES).tolist(), *(f"c{n}" for n in range(width))][:width]:
        kind = kinds[random.integers(len(kinds))]
        columns[name] = [
            kind(n) if n % 7 else None for n in random.integers(0, 999, height).tolist()
        ]
    save(
        {name: columns[name] for name in random.permutation(list(columns)).tolist()}, f"in.{source}"
    )
    cc.GroupMeanCalibrator().fit({"score": [0.25, 0.75]}, [0, 1]).save("model.json")
    header, *rows = load(f"in.{source}")
    for target in FORMATS:
        run(f"apply model.json in.{source} --out out.{target}")
        new_header, *new_rows = load(f"out.{target}")
        assert new_header[:-1] == header
        for row, new_row in zip(rows, new_rows, strict=True):
            pairs = zip(row, new_row[:-1], strict=True)
            assert [pair for pair in pairs if not is_same(*pair)] == [], target


@pytest.fixture(scope="module")
def scheduler():
    settings = {"processes": False, "n_workers": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(protocol="tcp://", **settings) as cluster:
        yield cluster.scheduler_address


def grouped_table(seed, rows=400):
    random = np.random.default_rng(seed)
    levels = {
        "age": list(range(20, 70)),
        "rate": [n / 8 for n in range(40)],
        "code": ["1.1", "1.10", "2", "02"],
        "account": [str(10**17 + n) for n in range(3)],
        "member": [True, False],
        "day": [dt.date(2024, 1, 31), dt.date(2024, 2, 1)],
        "at": [START, START + dt.timedelta(0, 30_600)],
        "shift": [dt.time(8, 30), dt.time(20)],
        "wait": [dt.timedelta(hours=2), dt.timedelta(hours=30)],
    }
    columns, risk = {"p": (random.integers(20, 44, rows) / 64).tolist()}, np.zeros(rows)
    for name, values in levels.items():
        picks = random.integers(-(seed % 2), len(values), rows)  # Odd seeds have nulls.
        columns[name] = [values[pick] if pick >= 0 else None for pick in picks]
        risk += random.normal(0, 0.1, len(values))[picks]
    return columns | {"y": (random.random(rows) < columns["p"] + risk).astype(int).tolist()}, [
        *levels
    ]


@pytest.mark.parametrize("seed", [0, 1])
def test_every_way_in_gives_the_same_model(seed, scheduler, monkeypatch):
    columns, groups = grouped_table(seed)
    frame = pl.DataFrame(columns)
    paths = [f"in.{suffix}" for suffix in FORMATS]
    for path in paths:
        save(columns, path)
    numbers = frame.with_columns(pl.col("account").cast(pl.Int64))
    numbers.write_parquet("numbers.parquet")
    pandas = frame.to_pandas()
    inputs = [columns, frame, frame.lazy(), frame.to_arrow(), pandas, *paths, "numbers.parquet"]
    with dask.config.set({"dataframe.convert-string": False}):
        inputs.append(dd.from_pandas(pandas, npartitions=3))

    def fit(table):
        return cc.GroupMeanCalibrator(depth=1, solver="exact").fit(table, "y", groups)

    def predict(model, table):
        values = model.predict(table)
        values = values.compute() if isinstance(values, dd.Series) else values
        return values.collect().to_series() if isinstance(values, pl.LazyFrame) else values

    reference = fit(frame)
    expected = reference.predict(frame)

    def check(model):
        assert [g.lower() for g in model.groups_] == [g.lower() for g in reference.groups_]
        assert_allclose(model.predict(frame), expected, atol=1e-7)

    reference.save("model.json")
    for table in inputs:
        check(fit(table))
        assert_allclose(predict(reference, table), expected, atol=1e-12)
    for path in paths:
        assert "level" not in run(f"apply model.json {path} --out out.parquet").stdout
        assert_allclose(pl.read_parquet("out.parquet")["prediction"], expected, atol=1e-12)

    numbers.write_parquet("y=1/parts", partition_by="code", mkdir=True)
    line = "--label y --model p --means --solver exact --depth 1 --out fit --group "
    line += " --group ".join(groups)
    for way in ("in.csv", "y=1/parts", f"y=1/parts --scheduler {scheduler}"):
        run(f"calibrate {way} {line}")
        check(cc.load("fit/model.json"))
    monkeypatch.setattr(spool, "MEMORY_BYTES", 1)
    for path in ("in.csv", "numbers.parquet"):
        check(fit(path))


@pytest.mark.parametrize("suffix", FORMATS)
def test_names_that_polars_takes_for_patterns_are_only_names(suffix):
    random = np.random.default_rng(0)
    columns = {"^p$": random.random(60), "*": random.integers(0, 2, 60), "^.*$": ["a", "b"] * 30}
    save({name: np.asarray(values).tolist() for name, values in columns.items()}, f"in.{suffix}")
    run(f"calibrate in.{suffix} --model ^p$ --label * --group ^.*$ --means --out fit")
    assert "^.*$ = a" in cc.load("fit/model.json").groups_
    run(f"apply fit in.{suffix} --out out.{suffix}")
    assert load(f"out.{suffix}")[0] == [*columns, "prediction"]
