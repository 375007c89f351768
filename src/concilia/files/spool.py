"""Gather batches in memory while they fit, and on disk once they do not."""

import atexit
import shutil
import tempfile
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import polars as pl

from concilia.errors import InputError

MEMORY_BYTES = 400 << 20
_TEXT_CELL_BYTES = 16  # beside the text itself


def gather(batches: Iterable[pl.DataFrame]) -> pl.DataFrame | pl.LazyFrame:
    """One frame of all the batches; lazy, over a temporary copy, if they outgrow the memory."""
    remaining, held, size = iter(batches), [], 0.0
    for batch in remaining:
        held.append(batch)
        size += bytes_in(batch)
        if size > MEMORY_BYTES:
            first_to_last = (held.pop(0) for _ in range(len(held)))
            return _spill(chain(first_to_last, remaining))
    return pl.concat(held)


def bytes_in(frame: pl.DataFrame) -> float:
    return frame.estimated_size() + _TEXT_CELL_BYTES * frame.height * frame.dtypes.count(
        pl.String()
    )


def _spill(batches: Iterable[pl.DataFrame]) -> pl.LazyFrame:
    folder = Path(tempfile.mkdtemp(prefix="concilia-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    parts: list[Path] = []
    try:
        for batch in batches:
            parts.append(folder / f"{len(parts)}.arrow")
            _write(batch, parts[-1])
    except BaseException:
        shutil.rmtree(folder)
        raise
    return pl.scan_ipc(parts, glob=False)


def _write(batch: pl.DataFrame, path: Path) -> None:
    try:
        batch.write_ipc(path)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(
            f"The input is too large for memory, and a working copy in {tempfile.gettempdir()} "
            f"failed: {error}. Set TMPDIR to a folder with more room."
        ) from None
