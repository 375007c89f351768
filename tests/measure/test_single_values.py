"""The audit of a column of whole numbers, which may be ages or codes."""

import numpy as np
import pytest

import concilia as cc


def sample(seed, rows):
    random = np.random.default_rng(seed)
    return random.integers(101, 141, rows), random.beta(2, 14, rows), random.random(rows)


@pytest.mark.parametrize("calibration", [False, True])
def test_sites_that_cancel_in_their_range_are_found(calibration, block_rows):
    block_rows(4096)
    site, risk, chance = sample(0, 40_000)
    y = chance < risk * np.select([site == 117, site == 118], [1.7, 0.3], 1)
    found = cc.audit(risk, y, {"site": site}, calibration=calibration)
    assert sorted(found.flagged) == ["site = 117", "site = 118"]
    assert len(found.table) == 7
    assert found.table.filter(group="site = 117")["rows"].item() == np.sum(site == 117)


def test_values_that_only_share_their_range_s_error_are_not_listed():
    site, risk, chance = sample(1, 40_000)
    assert len(cc.audit(risk, chance < risk + 0.1, {"site": site}).table) == 5


def test_a_true_model_is_flagged_no_more_often_than_promised():
    samples = (sample(seed, 2000) for seed in range(200))
    flagged = [bool(cc.audit(p, u < p, {"site": site}).flagged) for site, p, u in samples]
    assert np.mean(flagged) <= 0.05
