"""`concilia apply`: a saved model on the rows of a file."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl
from rich.text import Text

from concilia.cli.session import Session
from concilia.cli.writing import console, to_json
from concilia.errors import InputError
from concilia.files.table_file import open_file
from concilia.inputs.rounding import tolerated
from concilia.loading import load
from concilia.model.estimator import Estimator
from concilia.model.replay import UnseenLevelWarning
from concilia.report import terminal
from concilia.report.small_groups import unnamed
from concilia.report.words import counted, grid, printable, series


def apply_model(
    run: Session,
    saved: Path,
    path: Path,
    out: Path | None,
    explain: int | None,
    decimal: str | None,
    encoding: str | None,
    drop_bad_rows: bool,
    as_json: bool,
) -> None:
    if out is None and explain is None:
        raise InputError("Give --out for the predictions, or --explain ROW for one row's steps.")
    saved = saved / "model.json" if saved.is_dir() else saved
    estimator: Estimator[Any] = load(saved)
    if out is not None and out.exists() and out.samefile(saved):
        raise InputError(f"{out} is the model. Write the output under another name.")
    inputs = estimator.model_.inputs
    file = open_file(path, [*inputs.models, *inputs.attributes], decimal=decimal, encoding=encoding)
    own = {name: file.only(name) for name in (*inputs.models, *inputs.attributes)}
    attributes = inputs.grouping.attributes
    roles = [own[name] for name in inputs.models], {own[a.name]: a.numeric for a in attributes}
    limits = dict.fromkeys(roles[0], tolerated(inputs.score_bounds))

    def as_fitted(frame: pl.DataFrame) -> dict[str, pl.Series]:
        return {name: frame.get_column(column) for name, column in own.items()}

    result: dict[str, Any] = {}
    notes: list[str] = []
    if explain is not None:
        result["steps"] = unnamed(estimator).explain(as_fitted(file.row(explain, *roles, limits)))
    if out is not None:
        run.caught.clear()
        predict = _predictor(run, estimator, as_fitted)
        written = file.extend(out, predict, *roles, drop_bad_rows=drop_bad_rows, limits=limits)
        result |= {"rows": written.rows, "dropped": written.dropped, "columns": written.columns}
        notes += written.notes
    elif file.guessed_encoding:
        notes.append(file.guessed_encoding)
    if unseen := [w for w in run.data_warnings() if isinstance(w, UnseenLevelWarning)]:
        columns = [name for warning in unseen for name in warning.columns]
        notes.append(str(UnseenLevelWarning(sum(warning.rows for warning in unseen), columns)))
    run.progress.stop()
    if as_json:
        sys.stdout.buffer.write(to_json(result | {"notes": notes}))
        return
    if explain is not None:
        console().print(terminal.table(grid(result["steps"], len(result["steps"]))))
    lines = [f"Note: {note}" for note in notes]
    if out is not None:
        lines.insert(
            0, f"Wrote {counted(written.rows, 'row')} to {out}, with {series(written.columns)}."
        )
    for line in lines:
        console().print(Text(printable(line)), soft_wrap=True)


def _predictor(
    run: Session, estimator: Estimator[Any], as_fitted: Callable[[pl.DataFrame], Any]
) -> Callable[[pl.DataFrame], pl.DataFrame]:
    outputs, done = estimator.model_.outputs, 0

    def predict(batch: pl.DataFrame) -> pl.DataFrame:
        nonlocal done
        values = estimator.predict(as_fitted(batch))
        done += len(batch)
        run.step(f"Applying: {done:,} rows")
        return pl.DataFrame(dict(zip(outputs, values.reshape(len(batch), -1).T, strict=True)))

    return predict
