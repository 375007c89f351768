"""What concilia raises and warns, so that callers can tell bad input from a bug."""


class InputError(ValueError):
    """The data, a file or a setting cannot be used. The message names the cause."""


class NotFittedError(ValueError, AttributeError):
    """An estimator was used before `fit`."""


class DataWarning(UserWarning):
    """The result is usable, but the data limit what it can promise."""
