"""`concilia apply`: a saved model on the rows of a file."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from rich.text import Text

from concilia.cli.session import Session
from concilia.cli.writing import console, to_json
from concilia.data.files import TableFile, open_file
from concilia.data.replay import UnseenLevelWarning
from concilia.data.table import Table, bind
from concilia.errors import InputError
from concilia.estimator import Estimator
from concilia.report import terminal
from concilia.report.words import counted, grid, printable, series
from concilia.storage import load


def apply_model(
    run: Session,
    saved: Path,
    path: Path,
    out: Path | None,
    explain: int | None,
    decimal: str | None,
    drop_bad_rows: bool,
    as_json: bool,
) -> None:
    if out is None and explain is None:
        raise InputError("Give --out for the predictions, or --explain ROW for one row's steps.")
    estimator: Estimator[Any] = load(saved)
    if out is not None and out.exists() and out.samefile(saved):
        raise InputError(f"{out} is the model. Write the output under another name.")
    inputs = estimator.model_.inputs
    file = open_file(path, [*inputs.models, *inputs.attributes], decimal=decimal)
    result: dict[str, Any] = {}
    if explain is not None:
        result["steps"] = _explain(estimator, file, explain)
    if out is not None:
        run.caught.clear()
        result |= _extend(run, estimator, file, out, drop_bad_rows)
    run.progress.stop()
    if as_json:
        sys.stdout.buffer.write(to_json(result))
        return
    if explain is not None:
        console().print(terminal.table(grid(result["steps"], len(result["steps"]))))
    if out is not None:
        wrote = (
            f"Wrote {counted(result['rows'], 'row')} to {out}, with {series(result['columns'])}."
        )
        for line in [wrote, *(f"Note: {note}" for note in result["notes"])]:
            console().print(Text(printable(line)), soft_wrap=True)


def _roles(estimator: Estimator[Any], file: TableFile) -> tuple[list[str], dict[str, bool]]:
    """The file's own names for the model's scores and for its attributes, numeric or not."""
    inputs = estimator.model_.inputs
    attributes = inputs.grouping.attributes if inputs.grouping else ()
    return list(map(file.only, inputs.models)), {file.only(a.name): a.numeric for a in attributes}


def _bind(estimator: Estimator[Any], file: TableFile, frame: Any) -> Table:
    inputs = estimator.model_.inputs
    names = dict.fromkeys([*inputs.models, *inputs.attributes])
    renamed = frame.select(pl.selectors.by_name(file.only(name)).alias(name) for name in names)
    return bind(renamed, like=inputs)


def _explain(estimator: Estimator[Any], file: TableFile, row: int) -> pl.DataFrame:
    numbers, attributes = _roles(estimator, file)
    reading = file.read(numbers, attributes=list(attributes))
    if not 1 <= row <= reading.rows:
        raise InputError(f"--explain counts the rows below the header, 1 to {reading.rows:,}.")
    return estimator.explain(
        _bind(estimator, file, reading.frame.lazy().slice(row - 1, 1).collect())
    )


def _extend(
    run: Session, estimator: Estimator[Any], file: TableFile, out: Path, drop_bad_rows: bool
) -> dict[str, Any]:
    outputs, done = estimator.model_.outputs, 0

    def predict(batch: pl.DataFrame) -> pl.DataFrame:
        nonlocal done
        values = np.empty((0, len(outputs)))
        if len(batch):
            values = estimator.predict(replace(_bind(estimator, file, batch), first_row=done))
        done += len(batch)
        run.step(f"Applying: {done:,} rows")
        return pl.DataFrame(dict(zip(outputs, values.reshape(-1, len(outputs)).T, strict=True)))

    written = file.extend(out, predict, *_roles(estimator, file), drop_bad_rows=drop_bad_rows)
    unseen = sum(w.rows for w in run.data_warnings() if isinstance(w, UnseenLevelWarning))
    notes = [*written.notes, *[str(UnseenLevelWarning(unseen))] * bool(unseen)]
    return {
        "rows": written.rows,
        "dropped": written.dropped,
        "columns": written.columns,
        "notes": notes,
    }
