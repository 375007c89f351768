"""Each family's loss and derivatives against SciPy's, and its dispersion against known ones."""

import numpy as np
import pytest
from scipy import stats

from concilia.engine.block import Block
from concilia.stats.bounds import Bounds
from concilia.stats.families import FAMILIES, Binomial, Gaussian, Poisson
from concilia.stats.links import from_link, to_link

RANDOM = np.random.default_rng(0)
MEANS, WEIGHTS = RANDOM.uniform(0.01, 0.99, (3, 501)), RANDOM.uniform(0.5, 2, 501)
LABELS = (RANDOM.random(501) < MEANS[0]).astype(float)
LIKELIHOODS = {
    "binomial": lambda means: -stats.bernoulli.logpmf(LABELS, means),
    "poisson": lambda means: (
        2 * (stats.poisson.logpmf(LABELS, LABELS) - stats.poisson.logpmf(LABELS, means))
    ),
    "gaussian": lambda means: (LABELS - means) ** 2,
}


def block_of(labels, weights=None):
    return Block(start=0, rows=len(labels), raw_labels=labels, raw_weights=weights)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("name", FAMILIES)
def test_the_losses_are_the_likelihoods(name, weights):
    family, block = (
        FAMILIES[name](Bounds(), 1.0 if name == "binomial" else 0.4),
        block_of(LABELS, weights),
    )
    expected = np.array([LIKELIHOODS[name](means) for means in MEANS]) @ block.weights()
    positions = MEANS.copy()
    together = family.link_in_place(positions, block)
    alone = [family.terms(to_link(family.link, means), block).loss for means in MEANS]
    for losses in (together, alone):
        assert [
            family.reported(loss, family.least_loss(block)) for loss in losses
        ] == pytest.approx(expected)
    assert family.loss.of_rows(MEANS, LABELS) @ block.weights() == pytest.approx(expected)
    assert from_link(family.link, positions) == pytest.approx(MEANS)


@pytest.mark.parametrize(
    "family",
    [Binomial(Bounds(0, 1), 1.0), Poisson(Bounds(0, 0.7), 0.4), Gaussian(Bounds(0.2, 0.7), 3.0)],
)
def test_residuals_and_curvatures_are_the_derivatives_also_beyond_the_bounds(family):
    block, positions = block_of(LABELS, WEIGHTS), to_link(family.link, MEANS[0])
    direction = np.random.default_rng(1).normal(size=len(positions))
    before, here, after = (
        family.terms(positions + step * family.unit * direction, block) for step in (-1e-6, 0, 1e-6)
    )
    assert (before.loss - after.loss) / 2e-6 == pytest.approx(here.residuals @ direction, rel=1e-5)
    assert (before.residuals - after.residuals) / 2e-6 == pytest.approx(
        here.curvatures * direction, abs=1e-6
    )


def noise_for_each_row(family, mean, labels):
    """The variance of a label that the family expects, with its fitted dispersion."""
    terms = family.terms(to_link(family.link, np.full(len(labels), mean)), block_of(labels))
    return terms.dispersion.factor * terms.curvatures[0] * family.scale**2


def test_the_dispersion_is_that_of_the_labels():
    random = np.random.default_rng(2)
    few_events = (np.arange(10_000) < 4).astype(float)  # Where 14.5 are expected.
    assert noise_for_each_row(Binomial(Bounds(), 1.0), 0.00145, few_events) == pytest.approx(
        0.00145, 0.01
    )
    for family, mean, labels in [
        (Binomial(Bounds(), 1.0), 0.25, random.beta(5, 15, 50_000)),
        (Poisson(Bounds(), 3.0), 3.0, random.poisson(3.0, 50_000)),
        (Poisson(Bounds(), 60.0), 60.0, random.gamma(0.2, 300, 50_000)),
    ]:
        assert noise_for_each_row(family, mean, labels) == pytest.approx(labels.var(), rel=0.03)
