"""How an interval's centre and width follow the prediction, judged from the errors' histogram.

Every test counts misses, whose noise is binomial however the errors are distributed.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from concilia.consistency.quantiles.error_histogram import ErrorHistogram
from concilia.consistency.quantiles.lines import (
    COST_OF_A_KNOT,
    COST_OF_ANY_CHANGE,
    Curve,
    best_curve,
    binomial_deviance,
    fit_lines,
)
from concilia.engine.kernels import Floats
from concilia.model.steps.interval import Knot
from concilia.solvers.ridge import Mask
from concilia.stats.ranges import Span
from concilia.stats.ties import TIE, smallest_first

_FEWEST_MISSES = 10  # Expected in the whole fit, for any shape to be learnt.
_MOST_RANGES = 20
_SHARES_BELOW = np.linspace(0.05, 0.95, 19)  # Of the misses.
_SAVING_FOR_EVEN_TAILS = 1 / 3  # The part of the narrowest interval's saving that they may use up.
_NEGLIGIBLE_ERROR = 0.025  # In standard deviations of a miss: 0.75 points of coverage at 90%.
_LEAST_FACTOR = 1e-4  # The labels of a range may all be equal.
_LONGEST_STEP = 3.0  # In the logarithm of a factor.
_NEAR_THE_FLOOR = 0.025  # Of the width: a little more than a bin of the histogram.


def count_ranges(rows: float, coverage: float) -> int:
    """Zero if the rows are too few to show a shape."""
    misses = rows * min(coverage, 1 - coverage) * (1 + 1e-9)
    return min(int(math.sqrt(misses / 2)), _MOST_RANGES) if misses >= _FEWEST_MISSES else 0


class _Split(NamedTuple):
    """Each range's own interval, for one share of the misses below it."""

    below: float
    lower: Floats
    upper: Floats
    from_floor: Mask
    mean_width: float


@dataclass(frozen=True)
class Shapes:
    errors: ErrorHistogram
    ends: Span
    coverage: float

    @cached_property
    def positions(self) -> Floats:
        return np.array([self.ends.low, *self.errors.middles, self.ends.high])

    @property
    def no_offsets(self) -> Curve:
        return Curve(np.zeros(len(self.positions)), 0)

    @property
    def one_factor(self) -> Curve:
        return Curve(np.ones(len(self.positions)), 1)

    def surplus(self) -> float:
        """The coverage that ranges cannot shed, because too many of their labels are the floor.

        The other ranges, if there are any, should not be made to miss more in return.
        """
        over = np.maximum(self.errors.at_floor - self.coverage, 0)
        return 0.0 if (over > TIE).all() else float(self.errors.shares @ over)

    def offsets(self, floor: float, paired: bool) -> Curve:
        """The centres. Those of a pair of bounds move only to the `floor` of the labels.

        An interval that is centred on the floor is clipped there, and so misses only above.
        """
        errors = self.errors
        radii = errors.radii(self.no_offsets.in_ranges, self.coverage)
        if not self._is_lopsided(radii):
            return self.no_offsets
        floors = (floor - self.positions) / np.pad(errors.half_widths, 1, "edge")
        if paired:
            split = self._split(0.5, -radii, radii, floors[1:-1])
        else:
            split = self._most_even_split(floors[1:-1])
        free, centres, parameters = ~split.from_floor, self.no_offsets.values, 1
        if free.any() and not paired:
            spreads = split.upper - split.lower
            lower, upper = (self._end(end, spreads, free) for end in (split.lower, split.upper))
            centres = (lower.values + upper.values) / 2
            parameters += max(lower.parameters, upper.parameters)
        return Curve(np.where(np.pad(free, 1, "edge"), centres, floors), parameters)

    def factors(self, offsets: Curve, cost: float = COST_OF_ANY_CHANGE) -> Curve:
        """The half-widths around these centres."""
        centres = offsets.in_ranges
        radii = self.errors.radii(centres, self.coverage)
        return best_curve(
            self._factor_fits(radii), lambda fit: self._width_deviance(centres, fit.in_ranges), cost
        )

    # The next three are for errors that are measured from the centre of an interval, in units of
    # its half-width with the groups' factors. If that is right, all ranges need the same factor.

    @cached_property
    def deviance(self) -> float:
        return self._width_deviance(self.no_offsets.in_ranges, self.one_factor.in_ranges)

    @cached_property
    def misfits(self) -> bool:
        """Whether other half-widths are worth a try."""
        cost = self.errors.rows.sum() * _NEGLIGIBLE_ERROR**2 + COST_OF_A_KNOT
        return self.factors(self.no_offsets, cost).parameters > 1

    def factors_beside_groups(self, factors: Curve, kept: Floats) -> Curve:
        """In place of `factors`. Fitted again, the groups leave the part `kept` of a change."""
        centres, now = self.no_offsets.in_ranges, factors.in_ranges
        wanted = np.log(self.errors.radii(centres, self.coverage))

        def deviance(fit: Curve) -> float:
            return self._width_deviance(centres, np.exp(kept @ np.log(fit.in_ranges / now)))

        step = np.linalg.solve(kept, wanted).clip(-_LONGEST_STEP, _LONGEST_STEP)
        return best_curve(self._factor_fits(now * np.exp(step)), deviance)

    def _factor_fits(self, radii: Floats) -> Iterator[Curve]:
        radii = np.maximum(radii, _LEAST_FACTOR)
        yield Curve(self.one_factor.values * (self.errors.shares @ radii), 1)
        least = np.pad(radii, 1, "edge") / 4  # A line through the ranges may reach zero at an end.
        for fit in islice(self._fits(radii, radii, np.ones(len(radii), bool)), 1, None):
            yield Curve(np.maximum(fit.values, least), fit.parameters)

    def knots(self, offsets: Curve, factors: Curve) -> tuple[Knot, ...]:
        if not offsets.parameters and factors.parameters == 1:
            return ()
        table = np.column_stack([self.positions, offsets.values, factors.values])
        # An end and the mean beside it are one knot if the rows there tie.
        slack = 1e-11 * np.abs(self.positions).max()
        distinct = np.diff(self.positions, prepend=-np.inf) > slack
        return tuple(Knot(*row) for row in table[distinct].tolist())

    def _is_lopsided(self, radii: Floats) -> bool:
        """Whether symmetric intervals miss more on one side: overall, or as the middle rises."""
        below, above = self.errors.share_below(-radii), 1 - self.errors.share_below(radii)
        shares = self.errors.shares
        trend = np.cumsum(shares) - shares / 2 - 0.5
        contrasts = np.array([shares, shares * trend])[: 1 + (len(shares) > 1)]
        noise = contrasts**2 @ ((1 - self.coverage) / self.errors.rows)
        squared_z = (contrasts @ (above - below)) ** 2 / noise
        return bool(squared_z.max() > COST_OF_A_KNOT + COST_OF_ANY_CHANGE)

    def _most_even_split(self, floors: Floats) -> _Split:
        """Equal tails are wider than the narrowest interval, so they get a part of its saving."""
        tails = _SHARES_BELOW * (1 - self.coverage)
        lower, upper = (self.errors.quantiles(tails + shift).T for shift in (0, self.coverage))
        splits = [
            self._split(*each, floors) for each in zip(_SHARES_BELOW, lower, upper, strict=True)
        ]
        one_for_all = 2 * self.errors.common_radius(self.coverage)
        narrowest = min(split.mean_width for split in splits)
        widest = narrowest * (1 + TIE) + _SAVING_FOR_EVEN_TAILS * max(one_for_all - narrowest, 0)
        allowed = [split for split in splits if split.mean_width <= widest]
        return allowed[smallest_first([abs(split.below - 0.5) for split in allowed])[0]]

    def _split(self, below: float, lower: Floats, upper: Floats, floors: Floats) -> _Split:
        """The lowest ranges start at the floor, as far up as most lower ends all but reach it."""
        votes = np.where(lower - floors <= _NEAR_THE_FLOOR * (upper - lower), 1, -1)
        from_floor = np.arange(len(votes)) < np.append(0, votes.cumsum()).argmax()
        # The line to the next range's interval would leave the floor among rows that lie on it.
        from_floor[1:] |= (from_floor & (self.errors.at_floor > 0.5 + TIE))[:-1]
        widths = np.where(from_floor, self._one_sided_ends - floors, upper - lower)
        return _Split(below, lower, upper, from_floor, float(self.errors.shares @ widths))

    @cached_property
    def _one_sided_ends(self) -> Floats:
        return self.errors.quantiles(np.array([self.coverage]))[:, 0]

    def _fits(self, values: Floats, spreads: Floats, used: Mask) -> Iterator[Curve]:
        return fit_lines(self.positions, values, np.sqrt(self.errors.rows) / spreads, used)

    def _end(self, ends: Floats, spreads: Floats, used: Mask) -> Curve:
        """A curve for one end, which leaves about the same share below it in the ranges `used`."""

        def deviance(fit: Curve) -> float:
            return binomial_deviance(
                self.errors.share_below(fit.in_ranges)[used], self.errors.rows[used]
            )

        return best_curve(self._fits(ends, spreads, used), deviance)

    def _width_deviance(self, centres: Floats, radii: Floats) -> float:
        """How far the ranges differ in coverage, at the common factor that the fit would set."""
        errors, factors = self.errors, np.exp(np.linspace(-6, 6, 401))
        overall = errors.shares @ errors.share_within(centres, np.outer(radii, factors))
        factor = np.interp(self.coverage * (1 - TIE), overall, factors)
        return binomial_deviance(
            errors.share_within(centres, factor * radii[:, np.newaxis])[:, 0], errors.rows
        )
