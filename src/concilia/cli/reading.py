"""From a file and the columns that the user named, to a table."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Thread
from typing import Any

import polars as pl

from concilia.cli.session import Session
from concilia.errors import InputError
from concilia.files.table_file import TableFile, open_file
from concilia.inputs.table import Table, bind

_LIMITS = {"weight": (0, math.inf), "exposure": (0, math.inf), "propensity": (0, 1)}


@dataclass(frozen=True)
class Options:
    """How the user asked for the file to be read."""

    codes: Sequence[str] | None = None
    decimal: str | None = None
    encoding: str | None = None
    drop_bad_rows: bool = False
    scheduler: str | None = None


@dataclass(frozen=True)
class Input:
    file: TableFile
    table: Table
    notes: list[str]
    record: dict[str, Any]
    digest: Future[str]


def read(
    run: Session,
    path: Path,
    models: Sequence[str],
    single: Mapping[str, str | None],
    groups: Sequence[str] | None,
    how: Options,
    covariates: Sequence[str] | None = None,
    infinite_models: bool = False,
) -> Input:
    """`single` maps the roles of one column each (label, weight, treatment, ...) to typed names."""
    run.step("Reading", 0.02)
    typed = {role: name for role, name in single.items() if name is not None}
    lists = models, groups or (), covariates or ()
    wanted = [*typed.values(), *(name for names in lists for name in names)]
    file = open_file(path, wanted, decimal=how.decimal, encoding=how.encoding)
    named = {role: file.only(name) for role, name in typed.items()}
    models, groups, covariates, codes = (
        list(dict.fromkeys(own for name in names for own in file.match(name)))
        for names in (*lists, how.codes or ())
    )
    for name in codes:
        if name not in (*groups, *covariates):
            raise InputError(f"--codes says how to read a group column: add --group {name!r}.")
    _refuse_two_roles(named, models, covariates)
    digest = _in_background(file.digest)
    labels = [name for role, name in named.items() if role in ("label", "treatment")]
    numbers = [*models, *(name for name in named.values() if name not in labels)]
    if how.scheduler is None:
        limits = {name: _LIMITS[role] for role, name in named.items() if role in _LIMITS}
        reading = file.read(
            numbers,
            labels,
            groups,
            covariates=covariates,
            codes=codes,
            drop_bad_rows=how.drop_bad_rows,
            limits=limits,
            may_be_infinite=models if infinite_models else (),
        )
        frame, notes, dropped = reading.frame, reading.notes, reading.dropped
        pick = lambda names: frame.select(pl.selectors.by_name(names))  # noqa: E731
    else:
        frame = _on_cluster(run, how, file, numbers, labels, [*groups, *covariates], codes)
        pick, notes, dropped = frame.__getitem__, [], 0
    table = _bind(pick, models, named, groups, covariates)
    table = replace(table, roles=replace(table.roles, first_row=1))
    record = {
        "input": path.resolve().name,
        "sha256": None,
        "dropped_rows": dropped,
        **({"decimal_mark": how.decimal} if how.decimal else {}),
        **({"encoding": how.encoding} if how.encoding else {}),
        **named,
        "models": models,
        "groups": groups,
        **({"codes": codes} if codes else {}),
        **({"covariates": covariates} if covariates else {}),
    }
    return Input(file, table, notes, record, digest)


def _in_background(work: Callable[[], str]) -> Future[str]:
    """On a daemon thread, which an executor's are not: an error must not wait for a large file."""
    result: Future[str] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except OSError as error:
            result.set_exception(error)

    Thread(target=run, daemon=True).start()
    return result


def _bind(
    pick: Any, models: list[str], named: dict[str, str], groups: list[str], covariates: list[str]
) -> Table:
    extras: dict[str, Any] = dict(named)
    label, weight = extras.pop("label", None), extras.pop("weight", None)
    # Names keep it to one frame, and so one scan, but a model that is named would be no model.
    apart = not set(groups).isdisjoint(models)
    frame = pick(list(dict.fromkeys([*models, *named.values(), *groups])))
    return bind(
        frame,
        label,
        sample_weight=weight,
        groups=pick(groups) if apart else groups or None,
        covariates=pick(covariates) if covariates else None,
        extras=extras,
        observed=["treatment"],
    )


def _refuse_two_roles(named: dict[str, str], models: list[str], covariates: list[str]) -> None:
    observed = [name for role, name in named.items() if role in ("label", "treatment")]
    for names in ([*named.values(), *models], [*observed, *covariates]):
        for name, count in Counter(names).items():
            if count > 1:
                role = next(role for role in named if named[role] == name)
                raise InputError(
                    f"The column {name!r} is the {role}, and cannot have another role."
                )


def _on_cluster(run: Session, how: Options, file: TableFile, *columns: list[str]) -> Any:
    """The workers read as a local run does, so that the same groups are formed."""
    try:
        import dask.dataframe as dd
        from distributed import Client
    except ImportError:
        raise InputError(
            'A cluster needs Dask. In a copy of concilia\'s repository, run: pip install ".[dask]"'
        ) from None
    if not file.is_parquet or how.drop_bad_rows:
        raise InputError("With --scheduler the input must be Parquet, and no rows can be dropped.")
    empty, pieces = file.slices(*columns)
    try:
        run.resources.enter_context(Client(how.scheduler, timeout=10))
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {how.scheduler}: {error}") from None
    return dd.from_map(_read_piece, pieces, meta=_to_pandas(empty))


def _read_piece(piece: Callable[[], pl.DataFrame]) -> Any:
    return _to_pandas(piece())


def _to_pandas(frame: pl.DataFrame) -> Any:
    """In Arrow's types, since NumPy's would turn whole numbers beside a null into floats."""
    return frame.cast({pl.Int128: pl.Decimal(38, 0)}).to_pandas(use_pyarrow_extension_array=True)


def number_or_column(typed: str | None) -> tuple[float | None, str | None]:
    try:
        return None if typed is None else float(typed.replace(",", ".").replace("%", "e-2")), None
    except ValueError:
        return None, typed
