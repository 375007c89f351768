"""Tell what kind of table a path holds, by its content rather than its name."""

import codecs
import glob
import re
from collections.abc import Sequence
from pathlib import Path

from concilia.errors import InputError
from concilia.files.delimited import open_delimited
from concilia.files.names import HEADER_WITHIN
from concilia.files.parquet import open_parquet
from concilia.files.source import Source
from concilia.files.text import TextFile

_PARQUET = b"PAR1"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def open_source(path: Path, wanted: Sequence[str], encoding: str | None) -> Source:
    paths = _files(path)
    magic = _magic(paths[0])
    if magic == _PARQUET:
        return open_parquet(str(path), paths, _root(path))
    if len(paths) > 1:
        raise InputError(
            f"{path} covers {len(paths)} files, and only Parquet files are read together. "
            f"Name one, such as {paths[0]}."
        )
    path = paths[0]
    if magic in _WORKBOOKS:
        from concilia.files.workbook import open_workbook

        return open_workbook(path, wanted)
    file = TextFile(path, encoding)
    head = file.head(HEADER_WITHIN)
    start = head[:200].removeprefix(codecs.BOM_UTF8).translate(None, b" \t\r\n")
    if b"\0" in start[:4]:
        raise file.undecodable()
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    if start.startswith((b'{"', b"[{")) or (start and suffixes & {".jsonl", ".ndjson"}):
        from concilia.files.jsonlines import open_json_lines

        return open_json_lines(file, head)
    return open_delimited(file, head, wanted)


def _files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a pipe or a device. Save its content to a file first.")
    roots = [path] if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    found = {
        file
        for root in roots
        for file in (root.rglob("*") if root.is_dir() else [root])
        if file.is_file() and not _is_bookkeeping(file.relative_to(root).parts or [file.name])
    }
    if not found:
        raise InputError(f"{path} holds no files." if path.is_dir() else f"{path} does not exist.")
    # A README may sit among the parts, but a damaged part must not be passed over.
    parts = {file for file in found if file.suffix == ".parquet" or _magic(file) == _PARQUET}
    return sorted(parts or found, key=_natural)


def _root(path: Path) -> Path:
    """The deepest folder that was named outright, and not by a pattern."""
    if path.exists():
        return path if path.is_dir() else path.parent
    return next(folder for folder in path.parents if glob.escape(str(folder)) == str(folder))


def _is_bookkeeping(parts: Sequence[str]) -> bool:
    """Such as _SUCCESS, _temporary/ and .crc files, which Spark and Dask leave beside the data."""
    return any(part.startswith((".", "_")) and "=" not in part for part in parts)


def _natural(path: Path) -> str:
    """So that part.2 comes before part.10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)) + str(path)


def _magic(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(4)
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}.") from None
