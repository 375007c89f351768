"""From the bytes of the originals to tables.

Names are in snake case, categories are text, a missing value is null, and the label comes last.
"""

import csv
import io
import tomllib
from pathlib import Path
from zipfile import ZipFile

import polars as pl

CODEBOOK = tomllib.loads(Path(__file__).with_name("codebook.toml").read_text(encoding="utf-8"))
COLUMNS = CODEBOOK["columns"]

# The top codes that seem, from their counts, to mean "unknown".
_TWINS_UNKNOWN = {
    "tobacco": 2,
    "alcohol": 2,
    "orfath": 6,
    "drink5": 5,
    "cigar6": 6,
    "frace": 9,
    "feduc6": 5,
    "dfageq": 8,
}


def _read(source: bytes, **options) -> pl.DataFrame:
    return pl.read_csv(source, infer_schema_length=None, **options)


def _flag(condition: pl.Expr) -> pl.Expr:
    return condition.fill_null(False).cast(pl.Int64)


def adult(first: bytes, second: bytes) -> pl.DataFrame:
    lines = (first + b"\n" + second).replace(b", ", b",").splitlines()
    records = b"\n".join(line for line in lines if line.strip() and not line.startswith(b"|"))
    rows = _read(records, has_header=False, new_columns=COLUMNS["adult"], null_values="?")
    return rows.with_columns(_flag(pl.col("income_over_50k").str.starts_with(">50K")))


def compas(scores: bytes) -> pl.DataFrame:
    """ProPublica's filter. No name, date or case number is kept."""
    kept = _read(scores).filter(
        pl.col("days_b_screening_arrest").is_between(-30, 30),
        pl.col("is_recid") != -1,
        pl.col("c_charge_degree") != "O",
        pl.col("score_text") != "N/A",
    )
    return kept[COLUMNS["compas"]]


def communities(archive: bytes) -> pl.DataFrame:
    names = ["state", "county", "community", "name", "fold", *COLUMNS["communities"]]
    records = ZipFile(io.BytesIO(archive)).read("communities.data")
    return _read(records, has_header=False, new_columns=names, null_values="?").select(
        pl.col("state").replace_strict(dict(enumerate(CODEBOOK["states"]))),
        pl.col(COLUMNS["communities"]).cast(pl.Float64),
    )


def german(records: bytes) -> pl.DataFrame:
    rows = _read(records, separator=" ", has_header=False, new_columns=COLUMNS["german"])
    return rows.with_columns(
        pl.col(pl.String).replace_strict(CODEBOOK["german_labels"]), pl.col("bad_credit") - 1
    )


def acs_income(archive: bytes, dictionary: bytes) -> pl.DataFrame:
    working = [pl.col("AGEP") > 16, pl.col("PINCP") > 100, pl.col("WKHP") > 0, pl.col("PWGTP") >= 1]
    people = _people(archive).filter(working)
    return _acs_task("acs_income", people, dictionary, pl.col("PINCP") > 50_000)


def acs_mobility(archive: bytes, dictionary: bytes) -> pl.DataFrame:
    people = _people(archive).filter(pl.col("AGEP").is_between(19, 34))
    return _acs_task("acs_mobility", people, dictionary, pl.col("MIG") == 1)


def acs_travel(archive: bytes, dictionary: bytes) -> pl.DataFrame:
    """Those who work at home have no travel time, and get the label 0."""
    people = _people(archive).filter(pl.col("AGEP") > 16, pl.col("PWGTP") >= 1, pl.col("ESR") == 1)
    places = people.with_columns(
        PUMA="FL-" + pl.col("PUMA").cast(pl.String).str.zfill(5),
        POWPUMA=pl.col("POWPUMA").cast(pl.String).str.zfill(5),
        ST=pl.lit("FL"),
    )
    return _acs_task("acs_travel", places, dictionary, pl.col("JWMNP") > 20)


def _people(archive: bytes) -> pl.DataFrame:
    records = ZipFile(io.BytesIO(archive)).read("psam_p12.csv")
    variables = [*CODEBOOK["acs_variables"].values(), "PWGTP"]
    text = pl.read_csv(records, columns=variables, infer_schema=False)
    return text.select(pl.all().str.strip_chars().replace("", None).cast(pl.Int64))


def _acs_task(task: str, people: pl.DataFrame, dictionary: bytes, label: pl.Expr) -> pl.DataFrame:
    labels: dict[str, dict[str, str]] = {}
    for row in csv.reader(io.StringIO(dictionary.decode(errors="replace"))):
        # VAL, the variable, C for a category, its width, the lowest and highest code, the label.
        if row[:1] == ["VAL"] and row[2] == "C" and row[4].isdigit():
            labels.setdefault(row[1], {})[str(int(row[4]))] = row[6]

    def feature(name: str) -> pl.Expr:
        variable = CODEBOOK["acs_variables"][name]
        column = pl.col(variable).alias(name)
        return column.cast(pl.String).replace(labels[variable]) if variable in labels else column

    *features, target = COLUMNS[task]
    return people.select(*map(feature, features), _flag(label).alias(target))


def twins(benchmark: bytes, weights: bytes) -> pl.DataFrame:
    """One row a pair. The benchmark holds, in order, the pairs with both twins under 2 kg."""
    light = _read(weights).filter(pl.max_horizontal("dbirwt_0", "dbirwt_1") < 2000)
    rows = _read(benchmark).hstack(light["dbirwt_0", "dbirwt_1"])

    def code(source: str) -> pl.Expr:
        whole = pl.col(source).cast(pl.Int64)
        return whole.replace(_TWINS_UNKNOWN[source], None) if source in _TWINS_UNKNOWN else whole

    # Each of these names is in the header three times, and polars numbers the repeats.
    proxies = {
        f"gestation_proxy_{level}_{copy}": f"gestatcat{level}{suffix}"
        for level in range(1, 11)
        for copy, suffix in zip("abc", ["", "_duplicated_0", "_duplicated_1"], strict=True)
    }
    births = {"weight_lighter_g": "dbirwt_0", "weight_heavier_g": "dbirwt_1"}
    numbers = CODEBOOK["twins_numbers"] | proxies | births | {"y0": "y0", "y1": "y1"}
    return rows.select(
        **{name: code(old).cast(pl.String) for name, old in CODEBOOK["twins_categories"].items()},
        **{name: code(old) for name, old in numbers.items()},
        propensity="Propensity",
        treatment=code("T"),
        outcome=code("yf"),
    ).with_columns(pl.col("birth_year") + 1989, pl.col("birth_month") + 1)


def nslm(students: bytes) -> pl.DataFrame:
    codes = pl.col("schoolid", "C1", "C2", "C3", "XC").cast(pl.String)
    return (
        _read(students)
        .with_columns(codes)
        .select(
            school_id="schoolid",
            success_expectation="S3",
            race_ethnicity="C1",
            gender="C2",
            first_generation="C3",
            school_urbanicity="XC",
            school_fixed_mindset="X1",
            school_achievement="X2",
            school_minority_share="X3",
            school_poverty="X4",
            school_size="X5",
            treatment="Z",
            outcome="Y",
        )
    )
