"""Work that is kept on disk, so that a killed run goes on where it stopped."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl


def write_whole(path: Path, write: Callable[[Path], object]) -> None:
    """A file that exists is complete: it is written under another name first."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    write(draft)
    draft.replace(path)


def stored_array(path: Path, compute: Callable[[], np.ndarray]) -> np.ndarray:
    if not path.exists():
        write_whole(path, lambda draft: np.save(draft, compute()))
    return np.load(path)


def stored_table(path: Path, compute: Callable[[], pl.DataFrame]) -> pl.DataFrame:
    if not path.exists():
        write_whole(path, compute().write_parquet)
    return pl.read_parquet(path)


def holds_work_on(folder: Path, source: Path) -> bool:
    """Whether what `folder` keeps was made from this very file. An empty folder adopts it."""
    digest = hashlib.sha256(source.read_bytes()).hexdigest()
    record = folder / f"{source.stem}.sha256"
    if not record.exists():
        write_whole(record, lambda draft: draft.write_text(digest))
    return record.read_text() == digest
