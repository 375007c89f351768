"""A table in a file: read some of its columns, or write it again with new ones."""

import hashlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import polars as pl

from concilia.errors import InputError
from concilia.files import names, spool
from concilia.files.atomic import replacing
from concilia.files.cells import to_text
from concilia.files.cleaning import Cleaner, Limits, WrongGuess
from concilia.files.delimited import Delimited
from concilia.files.formats import open_source
from concilia.files.numbers import decimal_marks
from concilia.files.parquet import Parquet
from concilia.files.roles import Role, as_role, attribute_role, find_decimals, label_role
from concilia.files.source import Batch, Source, TextSource
from concilia.files.writing import Layout, writer_for

_SLICE_CELLS = 16_000_000


@dataclass(frozen=True)
class Reading:
    """Checked columns, and what a summary should say about reading them."""

    frame: pl.DataFrame | pl.LazyFrame
    rows: int
    dropped: int
    notes: list[str]


@dataclass(frozen=True)
class Written:
    """What `TableFile.extend` wrote."""

    rows: int
    dropped: int
    columns: list[str]  # the new ones, under the names that they got
    notes: list[str] = field(default_factory=list)


def open_file(
    path: str | os.PathLike[str],
    wanted: Sequence[str] = (),
    *,
    decimal: str | None = None,
    encoding: str | None = None,
) -> "TableFile":
    """Open a table: CSV or JSON Lines (gzipped or not), a workbook, or Parquet files.

    `wanted` holds column names or patterns, by which the sheet, the header line and the separator
    are found. `decimal`, "." or ",", settles numbers such as 1,234 where the file leaves them open.
    Without an `encoding`, that of a text file is guessed.

    >>> path = getfixture("tmp_path") / "scores.csv"
    >>> _ = path.write_text("Scores for May\\n\\nId;Model A\\n007;12,5%\\n")
    >>> table = open_file(path, ["model_a"])
    >>> table.read(numbers=table.match("model_a"), attributes=["id"]).frame.to_dicts()
    [{'Model A': 0.125, 'Id': '007'}]
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"The decimal mark must be '.' or ',', not {decimal!r}.")
    return TableFile(Path(path), open_source(Path(path), wanted, encoding), decimal)


class TableFile:
    """An open table, from `open_file`."""

    def __init__(self, path: Path, source: Source, decimal: str | None) -> None:
        self._path, self._source, self._decimal = path, source, decimal
        self.columns = source.columns
        pairs = list(zip(source.header, source.columns, strict=True))
        self._spelled = {column: name.strip() or column for name, column in pairs}
        # Those that may be models: not an index, and not the second column of a name.
        self.named = [c for name, c in pairs if name.strip() == c.strip() and c not in source.index]
        self.paths = source.paths
        self.is_parquet = isinstance(source, Parquet)

    @property
    def guessed_encoding(self) -> str | None:
        """A note on it, if what was read so far needed one."""
        source = self._source
        return (
            source.file.notes()[0]
            if isinstance(source, TextSource) and source.file.example
            else None
        )

    def match(self, typed: str) -> list[str]:
        """The columns meant: exactly, or but for case, spaces and underscores, or as a glob."""
        found = names.match(typed, list(self._spelled.values()), self._source.name)
        return [self.columns[position] for position in found]

    def only(self, typed: str) -> str:
        """The one column meant."""
        first, *more = self.match(typed)
        if more:
            raise InputError(
                f"{typed!r} must be one column, but matches {first!r} and {more[0]!r}."
            )
        return first

    def read(
        self,
        numbers: Sequence[str] = (),
        labels: Sequence[str] = (),
        attributes: Sequence[str] = (),
        *,
        covariates: Sequence[str] = (),
        codes: Sequence[str] = (),
        drop_bad_rows: bool = False,
        limits: Limits | None = None,
        may_be_infinite: Sequence[str] = (),
    ) -> Reading:
        """Read columns, into memory if they fit.

        `numbers` must be finite, but for those that `may_be_infinite`.
        `labels` must be filled, and become floats if they are numeric.
        `attributes` and `covariates` may hold anything, and become numbers if every filled cell is
        one. Those among the `codes` stay text, as do attributes that the file stores as text. A
        column that is given two roles gets the first.

        Parquet too large for memory is scanned in place, and its cells are then left for the
        caller's first pass to check, unless bad rows are to be dropped.
        """
        roles, sample = self._roles(numbers, labels, attributes, covariates, codes)
        notes: list[str] = []
        if not drop_bad_rows and (in_place := self._in_place(roles, sample)):
            return in_place
        while True:
            cleaner = self._cleaner(roles, sample, drop_bad_rows, limits)
            cleaner.may_be_infinite = may_be_infinite
            floats = [n for n in roles if roles[n] is Role.NUMBER and cleaner.decimals[n] == "."]
            batches = cleaner.clean(self._batches(roles, floats))
            try:
                frame = spool.gather(parsed for _, parsed in batches)
            except WrongGuess as wrong:
                roles[wrong.args[0]] = Role.TEXT
                notes += wrong.args[1:]
                continue
            return Reading(frame, cleaner.rows, cleaner.bad, cleaner.notes() + notes)

    def slices(
        self,
        numbers: Sequence[str],
        labels: Sequence[str],
        attributes: Sequence[str],
        codes: Sequence[str],
    ) -> tuple[pl.DataFrame, list[Callable[[], pl.DataFrame]]]:
        """Parquet as `read` types it: no rows, and functions that read its pieces anywhere."""
        assert isinstance(self._source, Parquet)
        roles, sample = self._roles(numbers, labels, attributes, (), codes)
        if untyped := _untyped(roles, sample):
            raise InputError(f"On a cluster, {untyped[0]!r} must be stored as numbers.")
        if not sample.height:
            raise InputError(f"{self._source.name} has a header but no rows.")
        casts, pieces = _casts(roles, sample), self._source.slices(_SLICE_CELLS // len(roles))
        return sample.select(casts).clear(), [partial(_collect, piece, casts) for piece in pieces]

    def extend(
        self,
        out: str | os.PathLike[str],
        compute: Callable[[pl.DataFrame], pl.DataFrame],
        numbers: Sequence[str] = (),
        attributes: Mapping[str, bool] | None = None,
        *,
        drop_bad_rows: bool = False,
        limits: Limits | None = None,
    ) -> Written:
        """Write every column as typed, and after them those that `compute` makes of each batch.

        `attributes` says of each whether it is numeric.
        """
        out = Path(out)
        self._check_output(out)
        write = writer_for(out)
        cleaner = self._cleaner_like_a_fit(numbers, attributes, drop_bad_rows, limits)
        added: list[str] = []

        def extended() -> Iterator[pl.DataFrame]:
            for cells, parsed in cleaner.clean(self._batches(cleaner.roles, whole=True)):
                new = compute(parsed)
                for name in new.columns[len(added) :]:
                    added.append(names.free_name(name, set(map(names.fold, cells.columns + added))))
                yield cells.hstack([c.alias(name) for c, name in zip(new, added, strict=True)])

        with replacing(out) as draft, draft.open("wb") as file:
            write(file, extended(), self._layout(cleaner))
        return Written(cleaner.rows, cleaner.bad, added, cleaner.notes())

    def row(
        self, number: int, numbers: Sequence[str], attributes: Mapping[str, bool], limits: Limits
    ) -> pl.DataFrame:
        """One row, counted from 1 below the header, as `extend` would parse it."""
        cleaner, before = self._cleaner_like_a_fit(numbers, attributes, False, limits), 0
        for batch in self._batches(cleaner.roles):
            if 0 <= (place := number - 1 - before) < batch.cells.height:
                alone = Batch(batch.cells.slice(place, 1), batch.lines[place : place + 1])
                return pl.concat(parsed for _, parsed in cleaner.clean(iter([alone])))
            before += batch.cells.height
        raise InputError(f"There is no row {number}: those below the header are 1 to {before:,}.")

    def digest(self) -> str:
        """The SHA-256 of the input's bytes; for several files, of one after another."""
        digest = hashlib.sha256()
        for path in self.paths:
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        return digest.hexdigest()

    def _own(self, typed: Sequence[str]) -> list[str]:
        is_own = self._spelled.__contains__
        return [own for name in typed for own in ([name] if is_own(name) else self.match(name))]

    def _roles(self, *typed: Sequence[str]) -> tuple[dict[str, Role], pl.DataFrame]:
        """Of the columns as `read` takes them, and their first rows."""
        numbers, labels, attributes, covariates, codes = map(self._own, typed)
        sample = self._sample([*numbers, *labels, *attributes, *covariates])
        codes += self._source.stored_as_text(attributes)
        roles = dict.fromkeys(numbers, Role.NUMBER)
        for name in labels:
            roles.setdefault(name, label_role(sample[name]))
        for name in (*attributes, *covariates):
            roles.setdefault(name, Role.TEXT if name in codes else attribute_role(sample[name]))
        return roles, sample

    def _sample(self, columns: Sequence[str]) -> pl.DataFrame:
        sample = self._source.sample(list(dict.fromkeys(columns)))
        return pl.DataFrame({c.name: to_text(c) if c.dtype == pl.Object else c for c in sample})

    def _batches(
        self, used: Collection[str], floats: Collection[str] = (), whole: bool = False
    ) -> Iterator[Batch]:
        """Of the columns in use, or of all. One in use must equal any other of its name."""
        twins = {c: first for c, first in self._spelled.items() if c != first and first in used}
        floats = set(floats) - set(twins.values())
        for batch in self._source.batches(None if whole else [*used, *twins], floats):
            for twin, first in twins.items():
                differs = to_text(batch.cells[twin]).ne_missing(to_text(batch.cells[first]))
                for row in differs.arg_true()[:1]:
                    raise InputError(
                        f"{self._source.place(batch.lines[row])}: the columns named {first!r} "
                        "differ. Rename all but one."
                    )
            yield batch

    def _cleaner_like_a_fit(
        self,
        numbers: Sequence[str],
        attributes: Mapping[str, bool] | None,
        drop: bool,
        limits: Limits | None,
    ) -> Cleaner:
        roles = dict.fromkeys(self._own(numbers), Role.NUMBER)
        for typed, numeric in (attributes or {}).items():
            roles.setdefault(self.only(typed), Role.QUANTITY if numeric else Role.TEXT)
        return self._cleaner(roles, self._sample(list(roles)), drop, limits)

    def _cleaner(
        self, roles: dict[str, Role], sample: pl.DataFrame, drop: bool, limits: Limits | None
    ) -> Cleaner:
        numeric = [sample[name] for name, role in roles.items() if not role.is_text]
        decimals = (
            {column.name: self._decimal for column in numeric}
            if self._decimal
            else find_decimals(numeric, self._source.style.separator)
        )
        return Cleaner(self._source, roles, decimals, drop, limits or {})

    def _in_place(self, roles: dict[str, Role], sample: pl.DataFrame) -> Reading | None:
        """A scan of the input itself, if that is typed Parquet and too large for memory."""
        source = self._source
        if not isinstance(source, Parquet) or _untyped(roles, sample) or not sample.height:
            return None
        casts = _casts(roles, sample)
        rows = source.height()
        if spool.bytes_in(sample.select(casts)) * rows <= spool.MEMORY_BYTES * sample.height:
            return None
        return Reading(source.scan.select(casts), rows, 0, [])

    def _layout(self, cleaner: Cleaner) -> Layout:
        source, style = self._source, self._source.style
        marks = set(cleaner.decimals.values())
        if style.separator != "," and not self._decimal:  # Whole numbers show no mark themselves.
            marks |= decimal_marks(source.sample(self.columns))
        if style.separator == " " or ".tsv" in "".join(self.paths[0].suffixes).lower():
            style = replace(style, separator=",")  # To name it .csv asks for commas.
        return Layout(source.header, style, "," in marks, not isinstance(source, Delimited))

    def _check_output(self, out: Path) -> None:
        target = out.resolve()
        if target.exists() and any(map(target.samefile, self.paths)):
            raise InputError(f"{out} is the input. Write the output under another name.")
        in_folder = self._path.is_dir() and target.is_relative_to(self._path.resolve())
        in_glob = not self._path.exists() and fnmatch(str(target), str(self._path.resolve()))
        if in_folder or in_glob:
            raise InputError(
                f"{out} would become part of the input {self._path}. Write it elsewhere."
            )
        if target.exists() and not target.is_file():
            raise InputError(f"{out} is not a regular file. Give the name of a file to write.")
        if not target.parent.is_dir():
            raise InputError(f"The folder {out.parent} does not exist. Create it first.")


def _untyped(roles: dict[str, Role], sample: pl.DataFrame) -> list[str]:
    """The columns whose numbers are stored as something else."""
    plain = {
        name for name, dtype in sample.schema.items() if dtype.is_numeric() or dtype == pl.Boolean
    }
    return [name for name, role in roles.items() if not role.is_text and name not in plain]


def _collect(piece: Callable[[], pl.LazyFrame], casts: list[pl.Expr]) -> pl.DataFrame:
    return piece().select(casts).collect()


def _casts(roles: dict[str, Role], sample: pl.DataFrame) -> list[pl.Expr]:
    return [as_role(name, role, sample[name].dtype) for name, role in roles.items()]
