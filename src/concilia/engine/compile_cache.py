"""numba's cache on disk, made unable to fail a run. Only this file uses numba's private parts.

With `cache=True`, a full disk or a damaged file raises in every later run. Here whatever goes
wrong, a change to those private parts included, costs only the time to compile.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any


def enable_cache(compiled: Any, function: Callable[..., Any]) -> None:
    with suppress(Exception):  # As when no folder is writable.
        from numba.core.caching import FunctionCache

        compiled._cache = _ForgivingCache(FunctionCache(function), compiled._cache)


class _ForgivingCache:
    def __init__(self, on_disk: Any, no_cache: Any) -> None:
        self._on_disk, self._no_cache = on_disk, no_cache

    def load_overload(self, signature: Any, *more: Any, **named: Any) -> Any:
        try:
            found = self._on_disk.load_overload(signature, *more, **named)
            # numba numbers a kernel's files as they arrive. Two processes that compile it at once,
            # with and without weights say, can leave one's code under the other's name.
            return found if found is not None and found.signature.args == signature else None
        except Exception:
            with suppress(Exception):  # A damaged index would stop the new code from being saved.
                self._on_disk.flush()
            return None

    def save_overload(self, *arguments: Any, **named: Any) -> None:
        with suppress(Exception):
            self._on_disk.save_overload(*arguments, **named)

    def __getattr__(self, name: str) -> Any:
        """Anything else that numba asks is answered as it would be without a cache."""
        return getattr(object.__getattribute__(self, "_no_cache"), name)
