"""The saved format: readable JSON with a version and a checksum, never pickle."""

import codecs
import hashlib
import os
from typing import Any, NamedTuple

import msgspec
import numpy as np

from concilia import __version__
from concilia.files.atomic import replacing
from concilia.model import version_1
from concilia.model.fitted import Model

FORMAT_VERSION = 2


class Saved(NamedTuple):
    estimator: str
    settings: dict[str, Any]
    model: Any  # A `Model`; after `decode`, its fields as builtins.


class TooNewError(ValueError):
    """The file needs a later release."""


class _Header(msgspec.Struct):
    format: str
    version: int


class _Document(_Header):
    written_by: str
    estimator: str
    settings: dict[str, Any]
    model: Any
    checksum: str


def checksum(saved: Saved) -> str:
    """Of the content, so that other indentation, key order or line ends do no harm."""
    return hashlib.sha256(msgspec.json.encode(list(saved), order="sorted")).hexdigest()


def encode(saved: Saved) -> bytes:
    plain = Saved(*msgspec.json.decode(msgspec.json.encode(list(saved), enc_hook=_as_builtin)))
    msgspec.convert(plain.model, Model[Any])  # Never write a file that would not open.
    document = _Document("concilia", FORMAT_VERSION, __version__, *plain, checksum(plain))
    return msgspec.json.format(msgspec.json.encode(document), indent=1) + b"\n"


def save(saved: Saved, path: str | os.PathLike[str]) -> None:
    content = encode(saved)
    with replacing(path) as draft:
        draft.write_bytes(content)


def decode(content: bytes) -> Saved:
    """The content of a file of any released version, in the fields of the current one."""
    content = content.removeprefix(codecs.BOM_UTF8)
    header = msgspec.json.decode(content, type=_Header)
    if header.format != "concilia" or header.version < 1:
        raise ValueError(f"its format is {header.format!r}, version {header.version}")
    if header.version > FORMAT_VERSION:
        raise TooNewError(
            f"it has the newer format version {header.version}, and this release reads up to "
            f"version {FORMAT_VERSION}. Upgrade concilia."
        )
    document = msgspec.json.decode(content, type=_Document)
    saved = Saved(document.estimator, document.settings, document.model)
    if document.checksum != checksum(saved):
        raise ValueError("its content does not match its checksum")
    if header.version == 1:
        return saved._replace(model=version_1.convert(saved.estimator, saved.model))
    return saved


def _as_builtin(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if hasattr(value, "fit"):  # A nuisance model is code, and only a fit needs it.
        return None
    raise TypeError(f"a {type(value).__name__} cannot be saved")
