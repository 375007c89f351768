"""The saved format: readable JSON with a version and a checksum, never pickle."""

import codecs
import hashlib
import os
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

import concilia
from concilia.errors import InputError
from concilia.files.atomic import replacing
from concilia.model.estimator import Estimator

FORMAT_VERSION = 1


class _Header(msgspec.Struct):
    format: str
    version: int


class _Document(_Header):
    written_by: str
    estimator: str
    settings: dict[str, Any]
    model: Any
    checksum: str = ""

    def digest(self) -> str:
        """Of the content, so that other indentation, key order or line ends do no harm."""
        content = [self.estimator, self.settings, self.model]
        return hashlib.sha256(msgspec.json.encode(content, order="sorted")).hexdigest()


def encode(estimator: Estimator[Any]) -> bytes:
    document = _Document(
        format="concilia",
        version=FORMAT_VERSION,
        written_by=concilia.__version__,
        estimator=next(c.__name__ for c in type(estimator).__mro__ if "model_type" in vars(c)),
        settings=_as_json(estimator.get_params(deep=False)),
        model=_as_json(estimator.model_),
    )
    document.checksum = document.digest()
    return msgspec.json.format(msgspec.json.encode(document), indent=1) + b"\n"


def save(estimator: Estimator[Any], path: str | os.PathLike[str]) -> None:
    content = encode(estimator)
    _decode(content)  # Never replace a good file with one that would not open.
    with replacing(path) as draft:
        draft.write_bytes(content)


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model that `save` or the command line wrote. No code in the file is ever run."""
    try:
        return _decode(Path(path).read_bytes().removeprefix(codecs.BOM_UTF8))
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"{os.fspath(path)} cannot be loaded: {_cause(error)}") from None


class _TooNewError(ValueError):
    pass


def _cause(error: Exception) -> str:
    if isinstance(error, _TooNewError):
        return str(error)
    return f"it is damaged or is not a concilia model ({error})."


def _decode(content: bytes) -> Estimator[Any]:
    header = msgspec.json.decode(content, type=_Header)
    if header.format != "concilia" or header.version < 1:
        raise ValueError(f"its format is {header.format!r}, version {header.version}")
    if header.version > FORMAT_VERSION:
        raise _TooNewError(
            f"it has the newer format version {header.version}, and this release reads up to "
            f"version {FORMAT_VERSION}. Upgrade concilia."
        )
    document = msgspec.json.decode(content, type=_Document)
    if document.checksum != document.digest():
        raise ValueError("its content does not match its checksum")
    kind = getattr(concilia, document.estimator, None)
    if not (isinstance(kind, type) and issubclass(kind, Estimator)):
        raise _TooNewError(f"this release has no {document.estimator!r}. Upgrade concilia.")
    settings = {k: tuple(v) if isinstance(v, list) else v for k, v in document.settings.items()}
    estimator = kind(**settings)
    estimator._model = msgspec.convert(document.model, kind.model_type)
    return estimator


def _as_json(value: Any) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=_as_builtin))


def _as_builtin(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if hasattr(value, "fit"):  # A nuisance model is code, and only a fit needs it.
        return None
    raise TypeError(f"a {type(value).__name__} cannot be saved")
