"""Faults of a file that a reading option can settle. The command line adds the option's name."""

from concilia.errors import InputError


class BadRowsError(InputError):
    """Some rows cannot be used, and the others could."""


class DecimalMarkError(InputError):
    """A number has two readings."""


class EncodingError(InputError):
    """The bytes are not text in the encoding that was given or found."""
