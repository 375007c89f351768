"""`load`: from a saved file back to the estimator that wrote it."""

import os
from pathlib import Path
from typing import Any

import msgspec

import concilia
from concilia.errors import InputError
from concilia.model.estimator import Estimator, with_model
from concilia.model.fitted import Model
from concilia.model.storage import Saved, TooNewError, decode


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model that `save` or the command line wrote. No code in the file is ever run."""
    try:
        return _restore(decode(Path(path).read_bytes()))
    except TooNewError as error:
        cause = str(error)
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
        cause = f"it is damaged or is not a concilia model ({error})."
    raise InputError(f"{os.fspath(path)} cannot be loaded: {cause}")


def _restore(saved: Saved) -> Estimator[Any]:
    kind = getattr(concilia, saved.estimator, None)
    if not (isinstance(kind, type) and issubclass(kind, Estimator)):
        raise TooNewError(f"this release has no {saved.estimator!r}. Upgrade concilia.")
    settings = {k: tuple(v) if isinstance(v, list) else v for k, v in saved.settings.items()}
    model = msgspec.convert(saved.model, Model[kind.record_type])  # type: ignore[name-defined]
    return with_model(kind(**settings), model)
