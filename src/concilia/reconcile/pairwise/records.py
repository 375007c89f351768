"""Matches as the tables that a validator reads: the transcript and the certificate."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from concilia.engine.kernels import Floats
from concilia.reconcile.pairwise.patches import Match
from concilia.stats.ties import TIE

NamedMatch = tuple[tuple[str, str], Match]

FINAL_DISAGREEMENT = "disagreement below"

_PAIR = {"match": pl.Int64, "first": pl.String, "second": pl.String}
_TRANSCRIPT = _PAIR | {
    "round": pl.Int64,
    "side": pl.String,
    "share": pl.Float64,
    "patched": pl.String,
    "shift": pl.Float64,
    "brier_first": pl.Float64,
    "brier_second": pl.Float64,
    "disagreement": pl.Float64,
}
_CERTIFICATE = _PAIR | {
    "claim": pl.String,
    "measured": pl.Float64,
    "bound": pl.Float64,
    "holds": pl.Boolean,
}


def side_name(names: tuple[str, str], above: int) -> str:
    return f"{names[above]} above {names[1 - above]}"


def moves(
    number: int, names: tuple[str, str], match: Match, path: Floats
) -> Iterator[tuple[str, float]]:
    """The rounds that moved a score along its `path`, in words, and the score after each."""
    for index in np.flatnonzero(np.diff(path)):
        side = side_name(names, match.rounds[index].above)
        yield f"match {number}, round {index + 1}: {side}", path[index + 1]


def transcript(matches: Iterable[NamedMatch]) -> pl.DataFrame:
    rows = [
        (
            *(number, *names, count, side_name(names, round_.above), round_.share),
            *(names[round_.patched], round_.shift, *round_.brier, round_.disagreement),
        )
        for number, (names, match) in enumerate(matches, 1)
        for count, round_ in enumerate(match.rounds, 1)
    ]
    return pl.DataFrame(rows, _TRANSCRIPT, orient="row")


def certificate(matches: Iterable[NamedMatch]) -> pl.DataFrame:
    rows = [
        (number, *names, *claim)
        for number, (names, match) in enumerate(matches, 1)
        for claim in _claims(names, match)
    ]
    return pl.DataFrame(rows, _CERTIFICATE, orient="row")


def _claims(names: tuple[str, str], match: Match) -> Iterable[tuple[str, float, float, bool]]:
    """Theorem 3.1. Its second claim is about each model, and so takes two rows."""
    least_gain = match.alpha * match.epsilon**2 / 16
    most_rounds = sum(match.brier) / least_gain
    yield "rounds at most", len(match.rounds), most_rounds, len(match.rounds) <= most_rounds
    for model, name in enumerate(names):
        patches = sum(round_.patched == model for round_ in match.rounds)
        after, bound = match.last.brier[model], match.brier[model] - patches * least_gain
        yield f"Brier score of {name} at most", after, bound, after <= bound + TIE * abs(bound)
    left = match.last.disagreement
    yield FINAL_DISAGREEMENT, left, match.alpha, left < match.alpha
