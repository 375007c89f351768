"""`certificate_`: claims about the fitting rows, in one table for every estimator."""

from collections.abc import Iterable
from typing import NamedTuple

import polars as pl


class Claim(NamedTuple):
    claim: str
    measured: float
    bound: float
    holds: bool
    model: str | None = None  # The model that the claim is about, if it is about one.
    match: int | None = None  # The match of Algorithm 1 that it is about, and its two models.
    first: str | None = None
    second: str | None = None


_SCHEMA = {"match": int, "first": str, "second": str, "model": str}
_SCHEMA |= {"claim": str, "measured": float, "bound": float, "holds": bool}


def certificate(claims: Iterable[Claim]) -> pl.DataFrame:
    rows = [[getattr(claim, name) for name in _SCHEMA] for claim in claims]
    return pl.DataFrame(rows, _SCHEMA, orient="row")
