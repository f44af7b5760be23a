"""Users' regular expressions, with a time limit. Python's `re` has none, and holds off signals while it backtracks."""

import time

import regex

from noeva_dagster.model.errors import UnreadableFile, cut

_LIMIT = 1.0  # seconds
_REGAINED = 0.000_1  # with each search, so that many quick ones never add up to the limit


class SlowPattern(UnreadableFile):
    """Refuses the file whose name or line was searched."""


class Pattern:
    """Make one for each file, as its searches share the limit."""

    def __init__(self, written: str, option: str) -> None:
        self._compiled = regex.compile(written)
        self._option = option
        self._seconds_left = _LIMIT

    @property
    def names(self) -> list[str]:
        return list(self._compiled.groupindex)

    def search(self, text: str) -> regex.Match[str] | None:
        self._seconds_left = min(_LIMIT, self._seconds_left + _REGAINED)
        started = time.thread_time()
        try:
            return self._compiled.search(text, timeout=max(self._seconds_left, _REGAINED), concurrent=False)
        except TimeoutError:
            cause = (
                f"the pattern of {self._option} takes over the limit of {_LIMIT:g} s; "
                "write it without a repeat inside a repeat, as in (a+)+"
            )
            raise SlowPattern(cause, found=repr(cut(text, 80))) from None
        finally:
            self._seconds_left -= time.thread_time() - started
