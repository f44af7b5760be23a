"""PostgreSQL undoes a whole statement for one bad row, so rows go in windows, each behind a savepoint."""

import re
from collections.abc import Callable

import psycopg

_FIRST_WINDOW = 2_000  # rows
_OF_A_ROW = ("22", "23", "44", "54000", "P0001")  # a value, a constraint, a view's check, a size, a trigger's `raise`

Errors = dict[int, psycopg.Error]  # by a row's position


class Windows:
    def __init__(self, execute: Callable[[str], object], attempt: Callable[[int, int], object]) -> None:
        """`attempt` sends the rows from one position up to another."""
        self._execute = execute
        self._attempt = attempt

    def send(self, count: int, size: int = _FIRST_WINDOW) -> Errors:
        """The window doubles while all goes well, and after a refusal nears twice the way between two of them."""
        errors: Errors = {}
        start = 0
        last_refused = 0
        self._execute("savepoint noeva")
        while start < count:
            end = min(start + size, count)
            refused = self._first_refused(start, end)
            if refused is None:
                start = end
                size *= 2
                continue
            at, error = refused
            errors[at] = error
            start = at + 1
            size = min(size // 2, _FIRST_WINDOW) + max(at - last_refused, 1)
            last_refused = at
        self._execute("release noeva")
        return errors

    def _first_refused(self, start: int, end: int) -> tuple[int, psycopg.Error] | None:
        """Sends rows until one is refused, and returns that one's position and error."""
        if start == end:
            return None
        try:
            self._attempt(start, end)
            self._execute("release noeva; savepoint noeva")
            return None
        except psycopg.Error as raised:
            if not is_of_a_row(raised):
                raise
            error = raised.with_traceback(None)
        self._execute("rollback to noeva")
        if end - start == 1:
            return start, error
        # COPY names a line. That is past the row if a value has line breaks, and the rows before it then fail again.
        line = re.search(r"(?m)^COPY [^\n]*?, \w+ ([0-9]+)", error.diag.context or "")
        if line:
            at = start + int(line[1]) - 1
            if start <= at < end:
                return self._first_refused(start, at) or (at, error)
        middle = (start + end) // 2
        return self._first_refused(start, middle) or self._first_refused(middle, end)


def is_of_a_row(error: psycopg.Error) -> bool:
    # A policy of row-level security refuses with the code of a missing privilege, and only its source tells them apart.
    is_against_policy = error.diag.source_function == "ExecWithCheckOptions"
    return is_against_policy or (error.sqlstate or "").startswith(_OF_A_ROW)
