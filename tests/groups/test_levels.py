"""Codes, ranges, and one level in several spellings."""

import datetime as dt
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import concilia as cc
from concilia.groups.attributes import Attribute
from concilia.groups.factors import factorize
from tests.groups.test_groups import learn, sizes


def attribute(values):
    return learn({"x": values}).grouping.attributes[0]


def levels_of(fitted, new):
    known = fitted if isinstance(fitted, Attribute) else attribute(fitted)
    factor = factorize(pl.Series(new))
    return [(*known.levels, "unseen")[code] for code in known.encode(factor)[factor.codes]]


@pytest.mark.parametrize(
    "codes",
    [
        pd.Series([*range(101, 121), None]).astype("category"),
        pa.array([*range(101, 121), None]).dictionary_encode(),
        pd.Series([*range(10**17, 10**17 + 20), None], dtype="Int64"),
        pl.Series([*range(10**17, 10**17 + 20), None]),
        [*(f"1.{n}" for n in range(1, 21)), None],
    ],
)
def test_codes_beside_a_null_are_neither_cut_nor_merged(codes):
    assert list(sizes({"x": codes}).values()) == [21] + [1] * 21


@pytest.mark.parametrize(
    "values",
    [
        np.repeat(np.r_[np.arange(20) + 0.5, 5, 10, 15], [1] * 20 + [30] * 3),
        np.random.default_rng(0).normal(52, 1e-3, 500),
        np.random.default_rng(0).lognormal(10, 2, 500),
        np.arange(-90, 10).repeat(2),
    ],
)
def test_the_name_of_a_range_is_true_of_its_rows(values, block_rows):
    block_rows(64)
    found = sizes({"x": values})
    del found["everyone"]
    assert len(found) == 4
    for name, rows in found.items():
        ends = re.fullmatch(r"x (?:over (\S+) ?|(-\d+) to (-\d+))?(?:up to (\S+))?", name).groups()
        over, least, most, up_to = (float(end or "nan") for end in ends)
        outside = (values <= over) | (values < least) | (values > most) | (values > up_to)
        assert rows == np.count_nonzero(~outside), name


def test_notes_name_what_was_cut_and_what_was_not():
    ages = list(range(20, 60)) * 3
    notes = learn({"age": ages, "band": [*map(str, ages[1:]), "90+"]}, depth=1).notes
    assert notes[0].startswith("'age' was cut into 4 ranges.")
    assert notes[1].startswith("'band' holds rare values among its numbers")
    (note,) = learn({"band": [*map(str, ages), *["90+"] * 10]}).notes
    assert note.startswith("'band' holds '90+' among its numbers")


DAYS = [dt.date(2024, 1, 31), dt.date(2024, 2, 1)]
SPELLINGS = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y"]
SPELLINGS += ["%d%b%Y", "%d-%b-%y", "%Y-%m-%dT00:00:00.000"]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_date_is_one_level_in_any_spelling(spelling):
    spelled = [day.strftime(spelling) for day in DAYS]
    expected = ["2024-01-31", "2024-02-01"]
    assert levels_of(DAYS, spelled) == levels_of(spelled, DAYS) == expected
    assert levels_of(spelled, spelled[1:]) == expected[1:]


@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        (dt.datetime(2024, 1, 5, 20, 30), "2024-01-05T20:30:00.000000"),
        (dt.datetime(2024, 1, 5, 20, 30), "5 Jan 2024 8:30 PM"),
        (dt.datetime(2024, 1, 5, 3, tzinfo=dt.UTC), "2024-01-05 08:30:00+05:30"),
        (dt.datetime(2024, 1, 5, 3, tzinfo=dt.UTC), "2024-01-05T03:00:00Z"),
        (dt.time(8, 30), "8:30"),
        (dt.timedelta(hours=30), "1 days 06:00:00"),
        (dt.timedelta(hours=30), "P1DT6H"),
        (True, "Yes"),
        ("T", True),
    ],
)
def test_times_and_booleans_are_found_both_ways(fitted, new):
    assert levels_of([fitted], [new]) == list(attribute([fitted]).levels)
    assert levels_of([new], [fitted]) == list(attribute([new]).levels)


@pytest.mark.parametrize(
    ("fitted", "new", "message"),
    [
        (DAYS, "01/02/2024", "'01/02/2024' could have the day or the month first"),
        (["01/02/2024"], DAYS[1], "the fit's '01/02/2024' could have"),
        (["31/01/2024"], "01/31/2024", "with the day first, but '01/31/2024'"),
        (DAYS, 45322, "held dates in the fit, but '45322'"),
    ],
)
def test_a_date_in_doubt_is_refused(fitted, new, message):
    with pytest.raises(cc.InputError, match=message):
        levels_of(fitted, [new])


def test_dates_that_stay_open_match_as_typed():
    assert levels_of(["01/02/2024", "02/01/2024"], ["1/2/2024"]) == ["01/02/2024"]


def test_a_respelling_never_joins_two_codes():
    assert levels_of(["1.1", "01", "A"], ["1.10", "001", "1.0"]) == ["unseen", "unseen", "01"]
    assert levels_of(["F", "M"], ["false", "0"]) == ["unseen"] * 2
    assert levels_of(["NA", "EU", None], ["NA", "n/a", None]) == ["NA", None, None]


def test_the_first_release_s_levels_match_as_they_did():
    assert levels_of(Attribute("x", ("1.1", None)), ["1.10", "NA"]) == ["1.1", "unseen"]
