import datetime
from itertools import combinations

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import concilia as cc
from concilia.inputs.dataset import check
from concilia.inputs.table import bind
from concilia.model.replay import replay
from concilia.stats.quantiles import quantiles
from tests.samples import attributes


def learn(groups, depth=2, weights=None):
    rows = len(next(iter(groups.values())) if isinstance(groups, dict) else groups)
    table = bind(np.full(rows, 0.5), np.zeros(rows), groups=groups, sample_weight=weights)
    return check(table, depth=depth)


def sizes(groups, **settings):
    data = learn(groups, **settings)
    return dict(zip(data.grouping.names, data.group_weights, strict=True))


def count_groups(data, groups, rows):
    """How many of the fit's groups each new row is in."""

    def fill(block, out):
        out[0] = block.cells.effects(np.ones(len(data.grouping.names)))[block.cell]

    table = bind(np.full(rows, 0.5), groups=groups, like=data.inputs)
    return replay(table, data.inputs, fill, ["prediction"]).tolist()


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize("container", [dict, pd.DataFrame, pl.DataFrame])
def test_groups_are_everyone_the_levels_and_their_intersections(depth, container, block_rows):
    block_rows(32)
    columns = attributes(200) | {"age": np.arange(200) % 3}
    expected = {"everyone": 200}
    for order in range(1, depth + 1):
        for names in combinations(columns, order):
            for row in range(200):
                name = " and ".join(f"{name} = {columns[name][row]}" for name in names)
                expected[name] = expected.get(name, 0) + 1
    assert sizes(container(columns), depth=depth) == expected


def test_many_numbers_are_cut_at_quartiles_and_null_is_a_level(block_rows):
    block_rows(16)
    age = [*range(20, 60), *range(20, 60), None]
    assert sizes({"age": age}) == {
        "everyone": 81,
        **dict.fromkeys(["age up to 29", "age 30-39", "age 40-49", "age over 49"], 20),
        "age is missing": 1,
    }


def test_ties_at_either_end_still_give_two_levels():
    values = np.r_[np.zeros(90), np.arange(1, 16)]
    assert list(sizes({"x": values})) == ["everyone", "x up to 0", "x over 0"]
    assert list(sizes({"x": -values})) == ["everyone", "x up to -1", "x over -1"]


@pytest.mark.parametrize("column", [list, pd.Series, pl.Series, pd.Categorical])
def test_case_and_outer_spaces_make_no_new_level(column):
    data = learn({"sex": column(["F", "f ", "F", "M", None, " "] * 4)})
    assert data.grouping.names == ("everyone", "sex = F", "sex = M", "sex is missing")
    assert data.group_weights.tolist() == [24, 12, 4, 8]
    assert data.notes == ("In 'sex', 'F' and 'f ' count as one level.",)


def test_a_final_stop_and_wide_letters_make_no_new_level():
    assert sizes({"sex": ["Male", "Male", "Male.", "Ｍａｌｅ"]}) == {"everyone": 4, "sex = Male": 4}


def test_levels_are_found_again_in_another_container():
    day = datetime.date(2020, 1, 2)
    fitted = {"code": [1, 2], "day": [day, day], "member": [True, False], "rate": [0.1, 0.2]}
    new = {
        "rate": np.array([0.2], np.float32),
        "member": pl.Series(["TRUE"]),
        "day": pd.to_datetime(pd.Series(["2020-01-02"])),
        "code": ["2.0"],
    }
    assert count_groups(learn(fitted, depth=1), new, 1) == [5]


def test_booleans_and_digits_are_the_same_levels():
    assert count_groups(learn({"x": [True, False]}), {"x": [1, 0]}, 2) == [2, 2]
    assert count_groups(learn({"x": [1, 0]}), {"x": [True, False]}, 2) == [2, 2]


def test_a_float32_value_has_one_level_in_any_batch():
    values = (np.arange(2000) % 400 / 10).astype(np.float32)
    grouping = learn({"x": values}).grouping
    assert grouping.attributes[0].cuts == (9.9, 19.9, 29.9)


@pytest.mark.parametrize(
    "codes",
    [
        pd.Series(np.arange(100) % 20, dtype="category"),
        pd.Series(pd.period_range("2020-01", periods=20, freq="M").repeat(5)),
        np.arange(100) % 20 + 1234567890123456,
        (np.arange(100) % 20).astype(np.dtypes.StringDType()),
    ],
)
def test_codes_are_neither_cut_nor_merged(codes):
    assert list(sizes({"x": codes}).values()) == [100] + [5] * 20


def test_a_list_is_levels_if_there_is_one_for_each_row():
    frame = {"a": [0.1, 0.2, 0.3], "b": [0.1, 0.2, 0.9], "sex": list("FMF")}
    assert bind(frame, groups=["sex", "sex"]).roles.attributes == ("sex",)
    assert bind(frame, groups=["a", "c", "a"]).roles.attributes == ("group",)
    with pytest.raises(cc.InputError, match="Did you mean 'sex'"):
        bind(frame, groups=["sexx"])


def test_an_unseen_level_keeps_its_other_groups_with_one_warning(block_rows):
    block_rows(2)
    data = learn({"sex": ["F", "M", "F"], "area": ["n", "n", "s"]})
    with pytest.warns(cc.DataWarning, match="2 rows have a group level") as caught:
        counts = count_groups(data, {"sex": list("FXMX"), "area": list("nnss")}, 4)
    assert counts == [4, 2, 3, 2]
    assert len(caught) == 1


def test_a_boolean_matrix_gives_any_groups():
    members = np.random.default_rng(0).random((50, 4)) < 0.4
    found = sizes(members, depth=1)
    assert [found[f"group_{j + 1} = true"] for j in range(4)] == members.sum(axis=0).tolist()


def test_weights_equal_repeated_rows():
    columns, weights = attributes(300), np.arange(300) % 4
    repeated = {name: values.repeat(weights) for name, values in columns.items()}
    assert sizes(columns, weights=weights) == sizes(repeated)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"who": [f"p{row}" for row in range(500)]}, "'who' has too many.*id"),
        ({"row": np.arange(500)}, "'row' has too many.*id"),
        ({"personID": np.arange(500) * 977}, "'personID' has too many.*id"),
        (np.zeros((10, 200)), "more than 10,000 groups"),
        (np.random.default_rng(0).integers(0, 150, (40_000, 2)).astype(str), "10,000 groups"),
    ],
)
def test_too_many_groups_are_refused(groups, message):
    with pytest.raises(cc.InputError, match=message):
        learn(groups)


def test_cells_add_up_by_group_as_the_membership_matrix_does():
    data = learn(attributes(100))
    (cells,) = data.blocks.sum(lambda block: [block.cells])
    groups = len(data.grouping.names)
    matrix = np.array([cells.contains(group) for group in range(groups)], float)
    random = np.random.default_rng(0)
    by_cell, by_group = random.normal(size=(2, len(cells))), random.normal(size=groups)
    assert_allclose(cells.totals(by_cell), by_cell @ matrix.T)
    assert_allclose(cells.effects(by_group), by_group @ matrix)


@given(st.integers(0, 10**6), st.sampled_from([0, 1, 12]))
def test_quantiles_are_exact(seed, decimals):
    random = np.random.default_rng(seed)
    values = random.standard_cauchy(400).round(decimals) ** 3
    weights, levels = random.integers(0, 4, 400), [0.01, 0.25, 0.5, 0.9, 1]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("concilia.engine.passes.BLOCK_ROWS", 128)
        blocks = bind(values, sample_weight=weights).blocks
        found = quantiles(blocks, lambda block: (block.score(0), block.weights()), levels)
    assert_array_equal(found, np.quantile(values.repeat(weights), levels, method="inverted_cdf"))
