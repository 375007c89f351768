"""Reading files as people save them."""

import csv
import datetime
import gzip
import hashlib
import io

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from concilia.errors import InputError
from concilia.files import spool, text
from concilia.files.faults import DecimalMarkError
from concilia.files.table_file import open_file

CLEAN = "id,y,p_a,region\n007,1,0.25,Süd\n008,0,0.5,Île\n009,1,0.125,\n"
ROWS = [(0.25, 1.0, "007", "Süd"), (0.5, 0.0, "008", "Île"), (0.125, 1.0, "009", None)]
SEMICOLONS = CLEAN.replace(",", ";")
JSON_LINES = (
    '{"id":"007","y":1,"p_a":0.25,"region":"Süd"}\n'
    '{"region":"Île","id":"008","y":0,"p_a":"0.5"}\n'
    '{"id":"009","y":1,"p_a":0.125}\n'
)
SAVED = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "percent": CLEAN.replace("0.25", "25%").replace("0.5", "50 %").replace("0.125", "12.5%"),
    "title": "Scores for May\nmodel:,p_a\n\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "bare separators": CLEAN + ",,,\n",
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "crcrlf": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "padded": CLEAN.replace(",", ", ").replace("Süd", '"Süd"'),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in rows only": CLEAN.replace("\n", ",\n").replace("region,", "region"),
    "header as words": CLEAN.replace("id,y,p_a,region", "ID,Y ,P A,Region"),
    "decomposed accent": CLEAN.replace("ü", "u\u0308"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode("cp1252")),
    "json lines": JSON_LINES,
    "json lines from windows": JSON_LINES.replace("\n", "\r\n\r\n").encode("utf-16"),
    "json lines with nan": JSON_LINES.replace("0.125}", '0.125,"region":NaN}'),
}


@pytest.fixture
def save(tmp_path):
    def save(content, name="scores.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(text, "HEAD_BYTES", 4096)
    monkeypatch.setattr(text, "BLOCK_BYTES", 32768)


def read(path, **options):
    table = open_file(path, ["id", "y", "p_*", "region"])
    return table.read(["p_a"], ["y"], ["id", "region"], **options)


def save_workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
    return path


@pytest.mark.parametrize("how", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(save, how):
    reading = read(save(SAVED[how]))
    assert (reading.frame.rows(), reading.rows, reading.dropped) == (ROWS, 3, 0)


@pytest.mark.parametrize("how", ["title", "decimal commas", "separator line", "tabs"])
def test_the_header_is_found_without_names(save, how):
    assert open_file(save(SAVED[how]), []).columns == ["id", "y", "p_a", "region"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("010,1,,x", "line 5, column 'p_a': the cell is empty"),
        ("010,1,NaN,x", "line 5, column 'p_a': 'NaN' is not a finite number"),
        ("010,1,inf,x", "line 5, column 'p_a': 'inf' is not a finite number"),
        ("010,maybe,0.1,x", "line 5, column 'y': 'maybe'"),
        ("010,1,0.1", "line 5: the header has 4 cells, and this row has 3"),
        ("010,1,0,1,x", "line 5: the header has 4 cells, and this row has 5"),
        ("Total,2,0.875,", "line 5: this is a row of totals"),
    ],
)
def test_a_bad_row_is_named_or_dropped_and_counted(save, row, message):
    path = save(CLEAN + row)
    with pytest.raises(InputError, match=f"{message}.* 1 of 4 rows"):
        read(path)
    reading = read(path, drop_bad_rows=True)
    assert (reading.frame.rows(), reading.dropped) == (ROWS, 1)
    assert message in reading.notes[-1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("id,y,p_a,region\n", "no rows"),
        (CLEAN + '010,1,0.1,"open\n011,1,0.1,x\n', "line 5: a quotation mark"),
        (CLEAN + '010,1,0.1,"open\n011,1,0.1,"again\n', "line 5: a quotation mark"),
        (CLEAN + "010,1,0.1\n011,1,0.1,x,x\n", "line 5.* 2 of 5 rows"),
        ("id,y,p_a,region,y\n1,1,0.5,a,1\n2,1,0.5,a,0\n", "line 3: the columns named 'y' differ"),
        (CLEAN.replace("region", "regoin"), "no column 'region'. Did you mean 'regoin'"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cut short"),
        (JSON_LINES[:-9], "line 3: this is not one whole JSON object"),
        (JSON_LINES + '\n{"region":"\\ud800"}\n', "line 5: this is not one whole JSON object"),
        (b"PK\x03\x04 and no more", "cannot be opened as a workbook"),
        (b"PAR1 and no more", "cannot be read as one Parquet table"),
        (bytes(range(256)), "not text"),
    ],
)
def test_an_unusable_file_gets_its_cause(save, content, message):
    with pytest.raises(InputError, match=message):
        read(save(content))


def test_totals_are_told_by_their_sums_and_not_by_a_word_alone(save):
    with pytest.raises(InputError, match="line 32: this is a row of totals"):
        open_file(save("y,p\n" + "1,0.5\n" * 30 + "30,15\n")).read(["p"], ["y"])
    assert open_file(save("firm,p\nShell,0.5\nTotal,0.25\n")).read(["p"]).rows == 2


def test_lines_are_counted_across_blocks_and_quoted_line_breaks(save, small_blocks):
    path = save("title\n\np,note\n" + '0.5,"a\nb"\n' * 9000 + "oops,c\n0.5,d\n,e\n")
    with pytest.raises(InputError, match=r"line 18004, column 'p': 'oops'.* 2 of 9,003 rows"):
        open_file(path, ["p"]).read(["p"])


def test_details_above_the_table_may_mention_a_column(save):
    assert open_file(save("Model,p\n\nid,p,g\n1,0.5,a\n2,0.5,a\n"), ["p"]).columns == [
        "id",
        "p",
        "g",
    ]


def test_a_cell_may_be_long(save):
    assert open_file(save(f"p,note\n1,{'x' * 200_000}\n\n2,b\n"), ["p"]).read(["p"]).rows == 2


def test_stray_quotes_lose_no_rows(save):
    path = save('p,size\n0.1,5" x\n0.2,none\n0.3,6" y\n')
    assert open_file(path).read(["p"]).frame["p"].to_list() == [0.1, 0.2, 0.3]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_the_first_accent_may_come_late(save, small_blocks, encoding):
    path = save(("p,city\n" + "0.5,Bern\n" * 5000 + "0.5,Zürich €\n" * 5000).encode(encoding))
    cities = open_file(path).read(attributes=["city"]).frame["city"]
    assert cities.to_list() == ["Bern"] * 5000 + ["Zürich €"] * 5000


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    notes=st.lists(st.text('ab,;"\n é', max_size=6), min_size=1, max_size=12),
    separator=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    block=st.integers(4, 100),
)
def test_whatever_the_csv_module_writes_is_read_back(
    tmp_path_factory, notes, separator, ending, quoting, block
):
    content = io.StringIO()
    writer = csv.writer(content, delimiter=separator, lineterminator=ending, quoting=quoting)
    writer.writerows([("note", "p"), *((note, i / 2) for i, note in enumerate(notes))])
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(content.getvalue().encode())
    table = open_file(path, ["note", "p"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "HEAD_BYTES", 2 * block)
        patch.setattr(text, "BLOCK_BYTES", 2 * block)
        frame = table.read(["p"], attributes=["note"]).frame
    assert frame.rows() == [(i / 2, note.strip() or None) for i, note in enumerate(notes)]


@pytest.mark.parametrize(
    ("cells", "decimal", "values"),
    [
        (["1,234", "0.5"], None, [1234, 0.5]),
        (["1,234", "0,5"], None, [1.234, 0.5]),
        (["1.234", "1.234,5"], None, [1234, 1234.5]),
        (["1\u00a0234,5", "−2", "1,5e-3"], None, [1234.5, -2, 0.0015]),
        (["$1,234.50", "-$3", "1'000"], None, [1234.5, -3, 1000]),
        (["1,234", "12"], ".", [1234, 12]),
        (["1,234", "12"], ",", [1.234, 12]),
    ],
)
def test_spellings_of_numbers(save, cells, decimal, values):
    path = save("x;id\n" + "".join(f"{cell};a\n" for cell in cells))
    assert open_file(path, ["x"], decimal=decimal).read(["x"]).frame["x"].to_list() == values


@pytest.mark.parametrize("content", ['x,id\n12,a\n"1,234",b\n', "x;id\n12;a\n1.234;b\n"])
def test_an_ambiguous_number_stops_even_if_bad_rows_may_be_dropped(save, content):
    with pytest.raises(DecimalMarkError, match=r"line 3, column 'x': '1.234' could be"):
        open_file(save(content), ["x"]).read(["x"], drop_bad_rows=True)


def test_attributes_are_numeric_only_if_every_filled_cell_is(save, small_blocks):
    rows = "30,1,1,NA,31.01.2024\n" * 3000 + "n/a,old,007,EU,\n"
    table = open_file(save("age,band,zip,area,day\n" + rows))
    frame = table.read(attributes=table.columns).frame
    assert frame.row(0) == (30.0, "1", "1", "NA", "31.01.2024")
    assert frame.row(-1) == (None, "old", "007", "EU", None)


def test_text_labels_stay_text_and_must_be_filled(save):
    table = open_file(save("y,p\nyes,1\n no ,1\nNA,1\n,1\n"))
    reading = table.read(labels=["y"], attributes=["y", "p"], drop_bad_rows=True)
    assert (reading.frame["y"].to_list(), reading.dropped) == (["yes", "no"], 2)


def test_names_match_exactly_then_loosely_then_as_patterns(save):
    table = open_file(save("p_a,P B,price,Age,AGE,x[1],^.*$\n1,2,3,4,5,6,7\n"))
    assert table.match("Age") == ["Age"]
    assert table.match("p_b") == ["P B"]
    assert table.match("P_*") == ["p_a", "P B"]
    assert table.read(["x[1]", "^.*$"]).frame.rows() == [(6, 7)]
    with pytest.raises(InputError, match="could mean 'Age' or 'AGE'"):
        table.match("age")


def test_a_mistyped_name_that_equals_a_cell_does_not_move_the_header(save):
    path = save("sex,p\nF,0.1\nF,0.1\nM,0.2\nF,0.3\n")
    assert open_file(path, ["m", "q"]).columns == ["sex", "p"]


def test_a_workbook_is_read_from_the_right_sheet_without_loss(tmp_path):
    day = datetime.date(2024, 1, 31)
    rows = [[], ["Scores"], ["p", "area", "day"], [0.123456789012345, "NA", day], []]
    rows += [["25%", "EU", day], ["oops", "EU", day]]
    table = open_file(save_workbook(tmp_path / "a.xlsx", notes=[["hi"]], data=rows), ["p"])
    with pytest.raises(InputError, match="sheet 'data', row 7, column 'p': 'oops'"):
        table.read(["p"])
    frame = table.read(["p"], attributes=["area", "day"], drop_bad_rows=True).frame
    assert frame.rows() == [(0.123456789012345, "NA", "2024-01-31"), (0.25, "EU", "2024-01-31")]


@pytest.fixture
def partitioned(tmp_path):
    for code, scores in {"007": [0.1, 0.2], "120": [0.3, None]}.items():
        folder = tmp_path / "data [1]" / "year=2024" / f"zip={code}"
        folder.mkdir(parents=True)
        pl.DataFrame({"p": scores, "y": [1, 0]}).write_parquet(folder / "part.parquet")
    (tmp_path / "data [1]" / "_SUCCESS").touch()
    return tmp_path / "data [1]"


def test_parquet_folders_and_globs_are_one_table(partitioned):
    for path in (partitioned, partitioned.parent / "**" / "*.parquet"):
        table = open_file(path)
        with pytest.raises(InputError, match=r"zip=120.part.parquet, row 2, column 'p'"):
            table.read(["p"])
        reading = table.read(["p"], attributes=["zip", "year"], drop_bad_rows=True)
        assert reading.frame.rows() == [(0.1, "007", 2024), (0.2, "007", 2024), (0.3, "120", 2024)]
        assert table.is_parquet


def test_large_inputs_come_lazily_with_the_same_rows(save, partitioned, monkeypatch, small_blocks):
    parquet = open_file(partitioned)
    delimited = open_file(save("y,zip\n" + "".join(f"{i % 7},0{i % 3}\n" for i in range(20000))))
    small = [table.read([], ["y"], ["zip"]) for table in (parquet, delimited)]
    monkeypatch.setattr(spool, "MEMORY_BYTES", 10)
    for table, expected in zip((parquet, delimited), small, strict=True):
        large = table.read([], ["y"], ["zip"])
        assert large.frame.collect().equals(expected.frame)
        assert large.rows == expected.rows


def test_the_digest_is_that_of_the_bytes(save):
    assert open_file(save(CLEAN)).digest() == hashlib.sha256(CLEAN.encode()).hexdigest()
