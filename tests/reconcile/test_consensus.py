"""What Consensus guarantees on any input, and its tables."""

import msgspec
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.metrics import log_loss

import concilia as cc
from concilia.engine.block import Block
from concilia.engine.kernels import floats
from concilia.model.fitted import Model
from concilia.model.steps import Patches
from concilia.model.steps.base import predictions
from concilia.reconcile.consensus.products import products
from concilia.stats.families import FAMILIES


def contested(rows=6_000, seed=0):
    """Rows on which the blend, both kinds of patch and the group correction all have work."""
    random = np.random.default_rng(seed)
    groups = {
        "region": random.choice(list("abcdefgh"), rows),
        "sex": random.choice(["F", "M"], rows),
    }
    odds = 1.5 * random.normal(size=rows)
    by_region = np.linspace(-0.35, 0.35, 8)[np.unique(groups["region"], return_inverse=True)[1]]
    y = (random.random(rows) < 1 / (1 + np.exp(-odds - by_region))).astype(float)
    wild, local, rough = 1 / (1 + np.exp(-odds - [[0], [0], [1.5]] * random.normal(size=rows)))
    wild = np.where(random.random(rows) < 0.15, random.choice([0.001, 0.999], rows), wild)
    local = np.where(groups["region"] == "a", local, random.random(rows))
    return {"wild": wild, "local": local, "rough": rough}, y, groups


@pytest.fixture(scope="module")
def fitted():
    P, y, groups = contested(seed=1)
    return cc.Consensus().fit(P, y, groups=groups), P, y, groups


def test_products_equal_the_naive_ones():
    random = np.random.default_rng(0)
    columns, (origin, target, weights) = random.random((5, 700)), random.random((3, 700))
    found = products(columns, origin, target, floats(weights))
    terms = np.vstack([columns - origin, target, np.ones(700)])
    np.testing.assert_allclose(found.pairs, terms * weights @ terms.T)
    tilts = weights * terms[:5] * (terms[:5] + target)
    np.testing.assert_allclose(found.tilt_noise, np.square(tilts).sum(axis=1))


def test_with_ample_rows_the_blend_is_least_squares():
    random = np.random.default_rng(0)
    P = random.normal(size=(50_000, 15))
    weights = np.append([0.7, 0.2, 5.0], np.zeros(12))
    model = cc.Consensus().fit(P, P @ weights + 3 + random.normal(size=len(P)))
    np.testing.assert_allclose(model.weights_["weight"], weights, atol=0.02)
    assert np.count_nonzero(model.weights_["weight"]) == 3
    assert model.intercept_ == pytest.approx(3, abs=0.02)
    assert model.patches_.is_empty()


def test_the_tables_say_what_the_patches_and_corrections_do(fitted):
    model, P, _, groups = fitted
    masks = {"everyone": np.ones(len(groups["sex"]))}
    masks |= {f"{k} = {v}": groups[k] == v for k in groups for v in set(groups[k])}
    masks |= {f"{a} and {b}": masks[a] * masks[b] for a in masks for b in masks}
    masks |= {f"all but {name}": 1 - mask for name, mask in masks.items()}
    limits, (step,) = model.model_.steps[0].limits, model.model_.steps_of(Patches)
    rivals = {name: P[name].clip(b.low, b.high) for name, b in zip(P, limits, strict=True)}
    rivals["the mean label"] = step.mean_label
    before = model.model_.steps[: model.model_.steps.index(step)]
    blend = logit(
        predictions(before, Block(start=0, rows=len(masks["everyone"]), raw_scores=[*P.values()]))
    )
    patched, kinds = blend.copy(), set()
    for patch, kept in zip(model.patches_.rows(named=True), step.patches, strict=True):
        gap = logit(rivals[patch["towards"]]) - blend if patch["towards"] else 1.0
        if side := kept.challenge.side:
            gap = side * np.maximum(side * gap - kept.challenge.beyond, 0)
        else:
            gap = gap * masks[patch["rows"]]
        patched += (patch["fraction"] or patch["shift"]) * gap
        assert patch["share"] == pytest.approx(np.mean(gap != 0))
        kinds.add(bool(side))
    shifts = sum(shift * masks[group] for group, _, shift in model.corrections_.rows())
    assert kinds == {True, False}
    assert len(model.corrections_)
    np.testing.assert_allclose(model.predict(P, groups), expit(patched + shifts), atol=1e-12)


def test_the_certificate_is_what_the_rows_show(fitted):
    model, P, y, groups = fitted
    claims = model.certificate_.filter(pl.col("claim") == "log loss at most")
    np.testing.assert_allclose(claims["measured"], log_loss(y, model.predict(P, groups)))
    np.testing.assert_allclose(claims["bound"], [log_loss(y, P[m]) for m in P], 1e-6)
    np.testing.assert_allclose(model.weights_["brier"], [np.mean((P[m] - y) ** 2) for m in P])
    assert model.certificate_["holds"].all()
    assert model.certificate_["model"][3:].to_list() == [*P, "the mean label", "a shift"]


def test_explain_ends_on_the_prediction(fitted):
    model, P, _, groups = fitted
    found = model.predict(P, groups)
    for row in [*range(8), found.argmin(), found.argmax()]:
        steps = model.explain(P, groups, row=int(row))
        assert steps["change"].sum() == pytest.approx(found[row], abs=1e-12)


def test_a_saved_model_is_the_same(fitted, tmp_path):
    model, P, _, groups = fitted
    model.save(tmp_path / "model.json")
    loaded = cc.load(tmp_path / "model.json")
    assert loaded.model_ == model.model_
    np.testing.assert_array_equal(loaded.predict(P, groups), model.predict(P, groups))


@pytest.mark.parametrize("challenge", [{"rival": 3}, {"rival": -1}, {"rival": 0, "group": 99}])
def test_a_patch_must_name_a_model_and_a_group(fitted, challenge):
    saved = msgspec.to_builtins(fitted[0].model_)
    step = next(step for step in saved["steps"] if step["step"] == "patches")
    step["patches"][0]["challenge"] = challenge
    with pytest.raises(msgspec.ValidationError, match=r"does not exist|do not match"):
        msgspec.convert(saved, Model[cc.Consensus.record_type])


@pytest.mark.parametrize("grouped", [False, True])
def test_row_order_blocks_and_layout_change_nothing(block_rows, grouped):
    P, y, groups = contested(seed=1)
    P, groups = np.column_stack(list(P.values())), pl.DataFrame(groups) if grouped else None
    random = np.random.default_rng(0)
    weights, order = random.exponential(size=len(y)), random.permutation(len(y))
    expected = cc.Consensus().fit(P, y, groups, sample_weight=weights).predict(P, groups)
    block_rows(701)
    columns, shuffled = np.asfortranarray(P[order]), groups[order] if grouped else None
    model = cc.Consensus().fit(columns, y[order], shuffled, sample_weight=1e6 * weights[order])
    assert len(model.patches_)
    np.testing.assert_allclose(model.predict(P, groups), expected, rtol=0, atol=1e-9)


def test_a_lazy_frame_gives_the_same_model(fitted):
    model, P, y, groups = fitted
    lazy = cc.Consensus().fit(pl.LazyFrame(P | groups | {"y": y}), "y", groups=list(groups))
    np.testing.assert_allclose(lazy.predict(P, groups), model.predict(P, groups), atol=1e-9)


@pytest.mark.parametrize(("unit", "origin"), [(1e-90, 0), (1e90, 0), (1.8, 32), (1, 1e6)])
def test_a_change_of_unit_changes_nothing_else(unit, origin):
    P, y, groups = contested()
    y = y + np.random.default_rng(1).normal(0, 0.1, len(y))
    expected = cc.Consensus().fit(P, y, groups).predict(P, groups)
    moved = {name: unit * scores + origin for name, scores in P.items()}
    found = (
        cc.Consensus(family="gaussian").fit(moved, unit * y + origin, groups).predict(moved, groups)
    )
    np.testing.assert_allclose((found - origin) / unit, expected, rtol=0, atol=1e-7)


def test_repeated_columns_and_weightless_rows_change_nothing(fitted):
    model, P, y, groups = fitted
    twice = P | {"copy": P["wild"]}
    frame = pl.DataFrame(twice | groups | {"y": y, "w": np.ones(len(y))})
    frame = pl.concat([frame, frame[:500].with_columns(y=1 - pl.col("y"), w=0.0)])
    found = cc.Consensus().fit(frame, "y", list(groups), sample_weight="w")
    assert found.weights_["weight"][-1] == 0
    np.testing.assert_allclose(found.predict(twice, groups), model.predict(P, groups), atol=1e-9)


def test_weights_say_whose_errors_count():
    random = np.random.default_rng(0)
    P, first = random.normal(size=(2_000, 2)), np.arange(2_000) < 1_000
    y = np.where(first, *P.T)
    model = cc.Consensus().fit(P, y, sample_weight=np.where(first, 9.0, 1.0))
    np.testing.assert_allclose(model.weights_["weight"], [0.9, 0.1], atol=0.02)


@given(
    st.integers(1, 9).flatmap(
        lambda rows: st.lists(
            st.lists(st.sampled_from([0.0, 0.25, 0.5, 0.6, 1.0]), min_size=rows, max_size=rows),
            min_size=3,
            max_size=12,
        )
    ),
    st.sampled_from(["binomial", "poisson", "gaussian"]),
    st.booleans(),
)
def test_the_certificate_holds_on_tiny_tied_tables(columns, family, whole):
    y, *P = np.array(columns)
    y, P = (y.round() if whole else y), np.transpose(P)
    model = cc.Consensus(family=family).fit(P, y)
    found = model.predict(P)
    claims = model.certificate_.filter(pl.col("claim").str.starts_with("z ").not_())
    losses = FAMILIES[family].loss.of_rows(found, y)
    np.testing.assert_allclose(claims["measured"], losses.mean(), atol=1e-7)
    assert (model.weights_["weight"] >= 0).all()
    assert model.certificate_["holds"].all()
    backwards = cc.Consensus(family=family).fit(P[::-1], y[::-1])
    np.testing.assert_allclose(backwards.predict(P), found, rtol=0, atol=1e-7)


@given(
    st.integers(0, 10**6), st.integers(10, 60), st.sampled_from(["binomial", "poisson", "gaussian"])
)
def test_of_models_that_differ_none_is_better_on_the_fitting_rows(seed, rows, family):
    random = np.random.default_rng(seed)
    P, y = random.beta(0.7, 0.7, (rows, 4)), (random.random(rows) < 0.4).astype(float)
    found = cc.Consensus(family=family).fit(P, y).predict(P)
    losses = FAMILIES[family].loss.of_rows(np.vstack([found, P.T]), y).mean(axis=1)
    assert losses[0] <= losses[1:].min() + 1e-7


def test_an_exact_model_is_kept_as_it_is():
    y, other = np.random.default_rng(0).normal(size=(2, 50))
    P = {"other": other, "exact": y}
    np.testing.assert_array_equal(cc.Consensus().fit(P, y).predict(P), y)


def test_new_scores_get_the_correction_of_the_nearest_end_and_are_clipped_to_the_bounds():
    random = np.random.default_rng(0)
    P = random.uniform(4, 6, (5_000, 2))
    y, ends = 2 * (P.sum(axis=1) - 10), np.array([P.max(axis=0), P.min(axis=0)])
    model = cc.Consensus().fit(P, y)
    np.testing.assert_allclose(model.predict(ends), [4, -4], atol=0.1)
    np.testing.assert_allclose(
        model.predict(ends + np.c_[[3, -3]]), model.predict(ends) + np.array([3, -3])
    )
    assert cc.Consensus(bounds=(-5, 5)).fit(P, y).predict(ends + np.c_[[3, -3]]).tolist() == [5, -5]


def test_a_stretched_blend_stops_short_of_certainty():
    random = np.random.default_rng(0)
    P = random.uniform(0.2, 0.8, (5_000, 2))
    model = cc.Consensus().fit(P, random.random(5_000) < 4 * P.mean(axis=1) - 1.5)
    found = model.predict(np.repeat([[0.0], [0.01], [0.02], [0.98], [0.99], [1.0]], 2, axis=1))
    assert model.weights_["weight"].sum() > 3
    assert (np.diff([0, *found, 1]) > 0).all()


def test_refusals():
    y = np.arange(2_000) % 2
    with pytest.raises(cc.InputError, match="At least 2 models"):
        cc.Consensus().fit({"only": y / 2}, y)
    with pytest.raises(cc.InputError, match="depth"):
        cc.Consensus(depth=0).fit(np.zeros((2_000, 2)), y)
    random = np.random.default_rng(0)
    groups = {name: random.integers(40, size=2_000).astype(str) for name in "ab"}
    with pytest.raises(cc.InputError, match="more than 1,000,000 challenges"):
        cc.Consensus().fit(np.zeros((2_000, 1_000)), y, groups)


def test_the_certificate_holds_where_the_deviance_is_tiny():
    P = np.array([[0.52, 0.0042, 0.0047], [0.064, -0.00036, 0.00008]])
    model = cc.Consensus(family="poisson").fit(P, [0, 0], exposure=[1.5, 1.8])
    assert model.certificate_["holds"].all()
