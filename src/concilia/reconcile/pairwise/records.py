"""Matches as the tables that a validator reads: the transcript and the certificate."""

from collections.abc import Iterable, Iterator
from functools import partial

import polars as pl

from concilia.model.certificate import Claim
from concilia.model.steps import PairPatches
from concilia.stats.ties import TIE

_TRANSCRIPT = {"match": int, "first": str, "second": str, "round": int, "side": str, "share": float}
_TRANSCRIPT |= {"patched": str, "shift": float, "brier_first": float, "brier_second": float}
_TRANSCRIPT |= {"disagreement": float}


def transcript(steps: Iterable[PairPatches]) -> pl.DataFrame:
    rows = [
        (
            *(step.number, *step.names, count, step.describe_side(round_.above), round_.share),
            *(step.names[round_.patched], round_.shift, *round_.brier, round_.disagreement),
        )
        for step in steps
        for count, round_ in enumerate(step.match.rounds, 1)
    ]
    return pl.DataFrame(rows, _TRANSCRIPT, orient="row")


def claims(steps: Iterable[PairPatches]) -> Iterator[Claim]:
    """Theorem 3.1, match by match. Algorithm 2, which keeps the mean, promises only the last."""
    for step in steps:
        match, (first, second) = step.match, step.names
        claim = partial(Claim, match=step.number, first=first, second=second)
        if step.mean_into is None:
            least_gain = match.alpha * match.epsilon**2 / 16
            rounds, most_rounds = len(match.rounds), sum(match.brier) / least_gain
            yield claim("rounds at most", rounds, most_rounds, rounds <= most_rounds)
            for model, name in enumerate(step.names):
                patches = sum(round_.patched == model for round_ in match.rounds)
                after, bound = match.last.brier[model], match.brier[model] - patches * least_gain
                holds = after <= bound + TIE * abs(bound)
                yield claim(f"Brier score of {name} at most", after, bound, holds, name)
        left = match.last.disagreement
        yield claim("disagreement below", left, match.alpha, left < match.alpha)
