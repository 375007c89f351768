"""What a file's types, folders and encoding say about its columns."""

import csv
import datetime as dt
import json
import subprocess
import sys
from decimal import Decimal

import openpyxl
import pandas as pd
import polars as pl
import pytest

import concilia as cc
from concilia.errors import InputError
from concilia.files import spool
from concilia.files.faults import EncodingError
from concilia.files.names import distinct
from concilia.files.table_file import open_file


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def column(path, name="g", **options):
    return open_file(path, [name]).read(attributes=[name], **options).frame.lazy().collect()[name]


def extend(path, out):
    open_file(path, ["p"]).extend(out, lambda batch: batch.select(prediction="p"), ["p"])


def save_sheets(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name.startswith("hidden") else "visible"
        for row in rows:
            sheet.append(row)
    book.active = len(sheets) - 1
    book.save("in.xlsx")
    return book


WRITERS = {
    "in.parquet": pd.DataFrame.to_parquet,
    "in.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "in.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "in.csv": lambda frame, path: frame.to_csv(path, index=False, quoting=csv.QUOTE_NONNUMERIC),
}


@pytest.mark.parametrize("path", WRITERS)
def test_what_is_stored_as_text_stays_text_and_numbers_stay_numbers(path):
    WRITERS[path](pd.DataFrame({"g": ["4", "17"], "age": [30, 40]}), path)
    assert column(path).to_list() == ["4", "17"]
    assert column(path, "age").to_list() == [30, 40]
    assert column(path, "age", codes=["age"]).to_list() == ["30", "40"]
    assert open_file(path).read(covariates=["g"]).frame["g"].to_list() == [4, 17]


def test_quotes_around_every_cell_say_nothing(folder):
    (folder / "in.csv").write_text('"g","p"\n"4","0.5"\n')
    assert column("in.csv").to_list() == [4]


def test_two_spellings_of_a_number_are_two_codes(folder):
    (folder / "in.csv").write_text("g,age\n" + "250.0,30\n250.00,30.0\n250.1,31\n" * 5)
    reading = open_file("in.csv").read(attributes=["g", "age"])
    assert reading.frame.rows()[:3] == [("250.0", 30), ("250.00", 30), ("250.1", 31)]
    assert reading.notes == ["'g' holds both 250.0 and 250.00, so it was read as codes."]


@pytest.mark.parametrize(
    "mark", [".a", ".Z", "._", "#NULL!", "#NUM!", "#REF!", "#NAME?", "#SPILL!", "SYSMIS", "-nan"]
)
def test_the_missing_marks_of_other_tools_leave_a_column_numeric(folder, mark):
    (folder / "in.csv").write_text(f"g,p\n30,1\n{mark},1\n")
    assert column("in.csv").to_list() == [30, None]


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(
    ("values", "levels"),
    [
        (pl.Series([10**17 + 1, 10**17 + 2, None]), ["100000000000000001", "100000000000000002"]),
        (pl.Series([2**100, 2**100 + 1, None], dtype=pl.Int128), [str(2**100), str(2**100 + 1)]),
        (pl.Series([Decimal(10**20), Decimal(10**20 + 1), None]), [str(10**20), str(10**20 + 1)]),
        (pl.Series([dt.timedelta(1), dt.timedelta(hours=2), None]), ["02:00:00", "1 day"]),
        (pd.Series([None, 7, 12]).astype("category"), ["12", "7"]),
        (pd.PeriodIndex(["2020Q1", "2020Q2", None], freq="Q"), ["2020Q1", "2020Q2"]),
        (
            pd.IntervalIndex.from_tuples([(0.0, 1.0), (1.0, 2.5), None]),
            ["(0.0, 1.0]", "(1.0, 2.5]"],
        ),
    ],
)
def test_parquet_gives_the_levels_of_the_frame(values, levels, in_place, monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 1 if in_place else 1 << 20)
    is_polars = isinstance(values, pl.Series)
    frame = (pl.DataFrame if is_polars else pd.DataFrame)({"p": 0.5, "y": [0, 1, 1], "g": values})
    (frame.write_parquet if is_polars else frame.to_parquet)("in.parquet")
    expected = {"everyone", "g is missing", *(f"g = {level}" for level in levels)}
    for source in (frame, "in.parquet"):
        assert set(cc.audit(source, "y", ["g"]).table["group"]) == expected
    for out in ("out.csv", "out.jsonl", "out.xlsx", "out.parquet"):
        extend("in.parquet", out)
        assert column(out, codes=["g"]).n_unique() == 3


def test_a_time_zone_of_half_an_hour_is_read():
    frame = pd.DataFrame({"p": 0.5, "y": [1], "g": pd.to_datetime(["2024-01-05 08:30+05:30"])})
    frame.to_parquet("in.parquet")
    name = "g = 2024-01-05 03:00:00+00:00"
    assert name in cc.audit(frame, "y", ["g"]).table["group"]
    # In a process of its own, since polars is told through the environment.
    script = f"import runpy; runpy.run_path({__file__!r})['extend']('in.parquet', 'out.csv')"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert name in cc.audit("out.csv", "y", ["g", "prediction"]).table["group"]


@pytest.mark.parametrize("path", ["runs/y=1/scores", "runs/y=1/scores/*/*.parquet", "runs/y=1/sc*"])
def test_only_folders_inside_the_input_become_columns(folder, path):
    for code in ("1.1", "1.10", "a%2Fb", "__HIVE_DEFAULT_PARTITION__"):
        (part := folder / f"runs/y=1/scores/g={code}").mkdir(parents=True)
        pl.DataFrame({"p": [0.5], "y": [0]}).write_parquet(part / "0.parquet")
    assert open_file(path).columns == ["p", "y", "g"]
    assert column(path, "y").to_list() == [0] * 4
    assert column(path).to_list() == ["1.1", "1.10", None, "a/b"]


def test_a_folder_never_overwrites_a_stored_column(folder):
    (folder / "scores/y=1").mkdir(parents=True)
    pl.DataFrame({"p": [0.5], "y": [0]}).write_parquet("scores/y=1/0.parquet")
    assert column("scores", "y").to_list() == [0]


def test_ids_in_a_range_index_are_kept_and_are_no_model(folder):
    (folder / "parts").mkdir()
    for start in (100, 200):
        index = pd.RangeIndex(start, start + 4, 2, name="id")
        pd.DataFrame({"p": [0.2, 0.6], "y": [0, 1]}, index).to_parquet(f"parts/{start}.parquet")
    extend("parts", "out.csv")
    assert pl.read_csv("out.csv")["id"].to_list() == [100, 102, 200, 202]
    assert cc.audit("parts", "y").models == ("p",)


@pytest.mark.parametrize(
    ("encoding", "cities"),
    [
        ("cp1250", ["Łódź", "Kraków"]),
        ("cp1251", ["Москва", "Казань"]),
        ("gbk", ["北京", "上海"]),
        ("cp1252", ["Köln", "Orléans"]),
        ("utf-16", ["Łódź", "北京"]),
        ("utf-8", ["charset=latin1", "José"]),
    ],
)
def test_text_is_decoded_and_any_encoding_but_utf_8_is_named(folder, encoding, cities):
    (folder / "in.csv").write_bytes(f"p,g\n1,{cities[0]}\n1,{cities[1]}\n".encode(encoding))
    needs_naming = encoding in ("cp1250", "cp1251", "gbk")
    if needs_naming:
        with pytest.raises(EncodingError, match=f"it holds '{cities[0]} "):
            open_file("in.csv")
    for given in [encoding] if needs_naming else [encoding, None]:
        reading = open_file("in.csv", encoding=given).read(attributes=["g"])
        assert reading.frame["g"].to_list() == cities
        assert len(reading.notes) == (encoding != "utf-8")


def test_a_guessed_encoding_is_told_to_python_users(folder):
    (folder / "in.csv").write_bytes("p,y,g\n1,1,Orléans\n".encode("cp1252"))
    with pytest.warns(cc.DataWarning, match="1252.*'Orléans'"):
        cc.audit("in.csv", "y", "g")


def test_a_wrong_encoding_is_refused(folder):
    (folder / "in.csv").write_bytes("p,g\n1,a\n1,René\n".encode("cp1252"))
    with pytest.raises(EncodingError, match="line 3 is not text in utf-8"):
        open_file("in.csv", encoding="utf-8")
    (folder / "mixed.csv").write_bytes(
        "g\nJosé\n".encode() + "René\nZoë\nOrléans\n".encode("cp1252")
    )
    with pytest.raises(EncodingError):
        open_file("mixed.csv")
    with pytest.raises(InputError, match="no encoding 'base64'"):
        open_file("in.csv", encoding="base64")


@pytest.mark.parametrize(
    "content",
    [
        '"p_a" "g"\n"1" 0.5 "New York"\n"2" 0.25 "b"\n',
        "p_a\tg\n1\t0.5\tNew York\n2\t0.25\tb\n",
        '"p_a";"g"\n"x";0,5;"New York"\n"y";0,25;"b"\n',
        'p_a g\n0.5 "New York"\n0.25 b\n',
        "p_a,g,p_a\n0.5,New York,0.5\n0.25,b,0.25\n",
    ],
)
@pytest.mark.parametrize("wanted", [[], ["p_*"], ["p_a", "g"]])
def test_tables_from_r_and_equal_twins_are_read(folder, content, wanted):
    (folder / "in.txt").write_text(content)
    table = open_file("in.txt", wanted)
    assert table.named == ["p_a", "g"]
    assert table.read(["p_*"], [], ["g"]).frame.rows() == [(0.5, "New York"), (0.25, "b")]


def test_stray_decimal_commas_are_not_row_names(folder):
    (folder / "in.csv").write_text("id,p\n1,0,5\n2,0,7\n")
    with pytest.raises(InputError, match="this row has 3"):
        open_file("in.csv", ["p"]).read(["p"])


def test_equal_twins_in_pandas_are_one_column():
    frame = pd.DataFrame([[0.2, 0, 0.2], [0.7, 1, 0.7]], columns=["p", "y", "p"])
    assert cc.audit(frame, "y").models == ("p",)


@pytest.mark.parametrize("path", WRITERS)
def test_a_thousand_models_and_a_label_are_read(path):
    rows = [tuple(range(1, 1002)), tuple(range(2, 1003))]
    WRITERS[path](pd.DataFrame(rows).add_prefix("p_"), path)
    assert open_file(path, ["p_*"]).read(["p_*"]).frame.rows() == rows


def test_many_unnamed_or_repeated_columns_get_names():
    assert len(set(distinct(["", "x"] * 16_000))) == 32_000


def test_a_visible_sheet_comes_before_a_hidden_one():
    save_sheets(hidden=[["g"], [1]], shown=[["g"], [2]])
    assert column("in.xlsx").to_list() == [2]
    save_sheets(hidden=[["g"], [1]], shown=[["other"], [2]])
    assert "the hidden 'hidden'" in open_file("in.xlsx", ["g"]).read(["g"]).notes[0]


def test_a_stray_cell_is_named():
    book = save_sheets(data=[["g"], [1]])
    book["data"]["XFD1"] = " "
    book.save("in.xlsx")
    assert open_file("in.xlsx").columns == ["g"]
    book["data"]["XFD1048576"] = "x"
    book.save("in.xlsx")
    with pytest.raises(InputError, match="sheet 'data' has a stray cell"):
        open_file("in.xlsx")


def test_a_sheet_keeps_the_type_of_each_cell():
    rows = [
        ("p", "time", "took", "at", "mixed", "code", "error"),
        (0.4, dt.time(8, 30), dt.timedelta(hours=30), dt.datetime(2024, 1, 5, 8, 30), 1, "12", 1),
        (
            0.5,
            dt.time(9),
            dt.timedelta(hours=1),
            dt.datetime(2024, 1, 6),
            "<r>x</r>",
            "13",
            "#NAME?",
        ),
        (0.6, None, None, None, dt.time(7), None, "#SPILL!"),
    ]
    book = save_sheets(data=rows)
    book["data"]["G4"].data_type = "e"
    book.save("in.xlsx")
    assert column("in.xlsx", "error").to_list() == [1, None, None]
    extend("in.xlsx", "out.xlsx")
    assert [row[:-1] for row in openpyxl.load_workbook("out.xlsx").active.values] == rows


def test_infinity_is_neither_a_formula_nor_null(folder):
    pl.DataFrame({"p": 0.5, "end": [float("-inf"), 1.5]}).write_parquet("in.parquet")
    extend("in.parquet", "out.xlsx")
    extend("in.parquet", "out.jsonl")
    assert [row[1] for row in openpyxl.load_workbook("out.xlsx").active.values][1:] == ["-inf", 1.5]
    lines = (folder / "out.jsonl").read_text().splitlines()
    assert [json.loads(line)["end"] for line in lines] == ["-inf", 1.5]


def test_nested_json_keeps_its_types(folder):
    records = [
        {"p": 0.4, "l": [1, "a"], "m": {"a": 1}, "e": {}, "x": 1, "same": {"a": [1]}},
        {"p": 0.5, "l": [], "m": {"a": "x", "b": 2}, "e": {}, "x": "1", "same": {"a": []}},
    ]
    (folder / "in.jsonl").write_text("\n".join(map(json.dumps, records)))
    extend("in.jsonl", "out.jsonl")
    lines = (folder / "out.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == [r | {"prediction": r["p"]} for r in records]
    extend("in.jsonl", "out.parquet")
    first = pl.read_parquet("out.parquet").row(0)
    assert first == (0.4, '[1,"a"]', '{"a":1}', "{}", "1", {"a": [1]}, 0.4)
