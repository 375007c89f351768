"""What concilia raises and warns, so that callers can tell bad input from a bug.

A message names a setting in backticks, as `pos_label` or `family="binomial"`. The command line
shows the option of the same meaning in its place.
"""

from collections.abc import Sequence
from typing import Any


class InputError(ValueError):
    """The data, a file or a setting cannot be used. The message names the cause."""


class NotFittedError(ValueError, AttributeError):
    """An estimator was used before `fit`."""


class DataWarning(UserWarning):
    """The result is usable, but the data limit what it can promise."""


def listing(values: Sequence[Any], most: int = 8) -> str:
    """Some names or values for a message, quoted and kept short."""
    shown = ", ".join(repr(v[:60] if isinstance(v, str) else v) for v in values[:most])
    return f"{shown} and {len(values) - most:,} more" if len(values) > most else shown
