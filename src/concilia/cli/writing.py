"""A command's results, to the terminal and to files."""

import os
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
from rich.console import Console
from rich.text import Text

import concilia
from concilia.cli.reading import Input
from concilia.cli.session import Session
from concilia.cli.signals import uninterrupted
from concilia.errors import InputError
from concilia.files.atomic import replacing
from concilia.groups.attributes import IF_CODES
from concilia.model import storage
from concilia.model.estimator import Estimator, saved_form
from concilia.report import terminal
from concilia.report.document import Document
from concilia.report.words import printable

_FITTED = "model.json", "summary.json", "report.html"


def check_folder(out: Path, source: Input) -> None:
    """Refuse before the fit, not after it."""
    for folder in (out, *out.parents):
        if folder.exists() and not folder.is_dir():
            raise InputError(f"--out must be a folder, but {folder} is a file.")
    for name in _FITTED:
        _check_target(out / name, source)


def finish_fit(
    run: Session,
    source: Input,
    document: Document,
    estimator: Estimator[Any],
    out: Path,
    as_json: bool,
    **settings: Any,
) -> None:
    document = _completed(run, source, document, _settings(estimator) | settings)
    contents = (
        storage.encode(saved_form(estimator)),
        to_json(_summary(document)),
        _page(run, document),
    )
    _write({out / name: content for name, content in zip(_FITTED, contents, strict=True)})
    _print(run, document, as_json, f"Wrote {', '.join(_FITTED)} in {out}")


def finish_measure(
    run: Session,
    source: Input,
    document: Document,
    report: Path | None,
    as_json: bool,
    **settings: Any,
) -> None:
    document = _completed(run, source, document, settings)
    if report is not None:
        _check_target(report, source)
        if report.suffix.lower() not in (".html", ".htm"):
            raise InputError(
                f"The report is a web page, so its name must end in .html, not {report}."
            )
        _write({report: _page(run, document)})
    _print(run, document, as_json, f"Wrote {report}" if report else None)


def to_json(value: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value, enc_hook=_as_builtin)) + b"\n"


def console() -> Console:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    return Console(width=None if sys.stdout.isatty() else 100)


def _completed(run: Session, source: Input, document: Document, settings: Any) -> Document:
    notes = dict.fromkeys([*source.notes, *document.notes, *map(str, run.data_warnings())])
    record = (
        source.record
        | {"sha256": source.digest.result()}
        | document.record
        | {"settings": settings, "version": concilia.__version__}
    )
    advised = [note.replace(IF_CODES, f"{IF_CODES} or use --codes") for note in notes]
    return replace(document, notes=advised, record=record)


def _settings(estimator: Estimator[Any]) -> dict[str, Any]:
    """By the names of the options."""
    options = {"pos_label": "positive", "random_state": "seed"}
    return {options.get(name, name): value for name, value in estimator.get_params().items()}


def _summary(document: Document) -> dict[str, Any]:
    words = {"title": document.title, "findings": dict(document.findings), "notes": document.notes}
    return words | {"record": document.record} | document.figures | words


def _as_builtin(value: Any) -> Any:
    return value.to_dicts() if isinstance(value, pl.DataFrame) else value.tolist()


def _page(run: Session, document: Document) -> bytes:
    run.step("Drawing the report", 0.85)
    from concilia.report.page import page

    return page(document).encode(errors="backslashreplace")


def _check_target(target: Path, source: Input) -> None:
    if target.exists() and any(map(target.samefile, source.file.paths)):
        raise InputError(f"{target} is the input. Write the output somewhere else.")
    if target.exists() and not target.is_file():
        raise InputError(f"{target} is not a regular file, so it will not be replaced.")


def _write(contents: dict[Path, bytes]) -> None:
    """Every draft is written before any takes its place, so a full disk leaves the old set."""
    with ExitStack() as drafts:
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with drafts.enter_context(replacing(path)).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())  # Now, so that no failure can come between the renames.
        with uninterrupted():
            drafts.close()


def _print(run: Session, document: Document, as_json: bool, closing: str | None) -> None:
    run.progress.stop()
    if as_json:
        sys.stdout.buffer.write(to_json(_summary(document)))
        return
    terminal.show(document, out := console())
    if closing:
        out.print(Text(f"\n{printable(closing)}"), soft_wrap=True)
