"""Fetch the paper's data sets into a folder, with their credits and terms in TERMS.txt.

Files that are there already are left alone. The originals are held in memory only.
"""

import argparse
import sys
from collections.abc import Sequence
from functools import cache
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen
from zipfile import BadZipFile

import polars as pl

from experiments.fetch.sources import SOURCES, Source
from experiments.store import write_whole

_FAILURES = (OSError, HTTPException, BadZipFile, LookupError, pl.exceptions.PolarsError)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m experiments.fetch", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=SOURCES, default=list(SOURCES))
    parser.add_argument("--originals", type=Path, help="read the originals from this folder")
    options = parser.parse_args(arguments)

    @cache  # The three ACS tasks share their originals.
    def read(address: str) -> bytes:
        if options.originals:
            address = (options.originals / address.rpartition("/")[2]).resolve().as_uri()
        with urlopen(address, timeout=120) as response:
            return response.read()

    terms = "\n".join(_notice(name, source) for name, source in SOURCES.items())
    write_whole(options.folder / "TERMS.txt", lambda draft: draft.write_text(terms))
    failed = []
    for name in options.only:
        source, path = SOURCES[name], options.folder / f"{name}.parquet"
        print(_notice(name, source), flush=True)
        if path.exists():
            continue
        try:
            table = source.clean(*map(read, source.addresses))
        except _FAILURES as error:
            failed.append(f"{name} ({' and '.join(source.addresses)}): {error}")
            continue
        if len(table) != source.rows:
            failed.append(f"{name}: {len(table):,} rows, where {source.rows:,} were published")
            continue
        write_whole(path, table.write_parquet)
    if failed:
        advice = "Save their originals in a folder, under their own names, and give --originals."
        sys.exit("\n".join(["These could not be fetched:", *failed, advice]))


def _notice(name: str, source: Source) -> str:
    return f"{name}.parquet\n  Credit: {source.credit}\n  Terms: {source.terms}\n"


if __name__ == "__main__":
    main()
