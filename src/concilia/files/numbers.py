"""Numbers as people spell them: 0,25 or 25% or $1,234.50 or 1 234,5.

Most spellings have one reading. Only those like 1,234 and 1.234 need to know the decimal mark.
"""

from collections.abc import Iterable

import polars as pl

from concilia.files.cells import to_text

# Nothing, a dash, NA and its like, the missing values of Stata, SAS and SPSS, and Excel's errors.
MISSING = r"(?i)^(|--?|[–—?]|\.[a-z_]?|#?n/?a|n\.a\.|<na>|-?nan|nat|null|sysmis|#[a-z/0]+[!?])$"
_TWO_READINGS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}%?$"
_OTHER = {".": ",", ",": "."}


def to_numbers(cells: pl.Series, decimal: str | None) -> pl.Series:
    """The cells as floats: null where one is no number, or is ambiguous for want of `decimal`.

    >>> to_numbers(pl.Series(["0,25", "12.5%", "1 234,5", "1,234", "high"]), None).to_list()
    [0.25, 0.125, 1234.5, None, None]
    """
    if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
        return cells.cast(pl.Float64)
    cells = to_text(cells)
    # The plain spelling first, which is many times quicker and usually all there is.
    plain = cells
    if decimal != ".":
        plain = cells.set(cells.str.contains(".", literal=True).fill_null(False), None)
    if decimal == ",":
        plain = plain.str.replace(",", ".", literal=True)
    values = plain.cast(pl.Float64, strict=False)
    if values.null_count() == cells.null_count():
        return values
    rest = (values.is_null() & cells.is_not_null()).arg_true()
    bare = _bare(cells.gather(rest))
    mark = decimal or "."
    spelled = _under(bare, mark)
    if spelled.has_nulls():
        spelled = spelled.fill_null(_under(bare, _OTHER[mark]))
    if decimal is None:
        spelled = spelled.set(bare.str.contains(_TWO_READINGS), None)
    return values.scatter(rest, spelled)


def decimal_marks(columns: Iterable[pl.Series]) -> set[str]:
    """The decimal marks without which some cell of these columns would be no number."""
    texts = [to_text(column) for column in columns if column.dtype == pl.String]
    if not texts:
        return set()
    bare = _bare(pl.concat(texts).unique())
    reads = {mark: _under(bare, mark).is_not_null() for mark in _OTHER}
    return {mark for mark, other in _OTHER.items() if (reads[mark] & ~reads[other]).any()}


def is_ambiguous(cells: pl.Series) -> pl.Series:
    return _bare(to_text(cells)).str.contains(_TWO_READINGS).fill_null(False)


def is_missing(cells: pl.Series, *also: str) -> pl.Series:
    """Empty, or a mark such as NA."""
    marks = to_text(cells).str.strip_chars()
    return (marks.str.contains(MISSING) | marks.str.to_lowercase().is_in(also)).fill_null(True)


def has_codes(cells: pl.Series) -> bool:
    """Whether a cell such as 007, or a 16-digit id, would be harmed by becoming a float."""
    return cells.dtype == pl.String and cells.str.contains(r"^ *(0[0-9]|[0-9]{16,} *$)").any()


def two_spellings(distinct: pl.Series, decimal: str | None) -> list[str]:
    """Two cells such as 1.1 and 1.10, which are one number and may be two codes; or none."""
    cells = distinct.str.strip_chars().unique().sort()
    cells = cells.filter(cells.str.contains(rf"^[0-9]+[{decimal or '.,'}][0-9]+$"))
    stems = cells.str.strip_chars_end("0")
    twice = stems.filter(stems.is_duplicated())
    return cells.filter(stems == twice[0]).to_list()[:2] if len(twice) else []


def _bare(cells: pl.Series) -> pl.Series:
    """Without outer spaces, a currency sign, or the typographer's forms of digits and signs."""
    plain = cells.str.normalize("NFKC").str.replace_many(["−", "’"], ["-", "'"])
    return plain.str.replace_all(r"^\s+|\s*[$€£¥]\s*|\s+$", "").str.replace(" %", "%", literal=True)


def _under(bare: pl.Series, mark: str) -> pl.Series:
    """The reading under one decimal mark, with the other, spaces or apostrophes for thousands."""
    between = f"[{_OTHER[mark]} ']"
    whole = rf"[1-9]\d{{0,2}}({between}\d{{3}})+|\d*"
    fits = bare.str.contains(rf"^[-+]?({whole})([{mark}]\d*)?([eE][-+]?\d+|%)?$")
    # As an exponent, a percent sign gives the very float that the fraction would have.
    plain = bare.str.replace_many([_OTHER[mark], " ", "'", mark, "%"], ["", "", "", ".", "e-2"])
    return plain.cast(pl.Float64, strict=False).set(~fits.fill_null(False), None)
