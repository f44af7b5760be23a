"""What a book knows of its rows' fields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class BookFields:
    same: Sequence[str]  # those that make a row's key
    date: str | None  # without one, rows are told apart by their keys alone
    proof: Mapping[str, str]  # the field for each of the proof's columns
    is_proved: bool  # the rows are a bank's movements, and come through `reconcile`
    of_files: frozenset[str]  # those that say something of the file, and not of the row
    has_holds: bool  # the rows are a bank's, so one that is pending has not happened yet

    @property
    def identifying(self) -> list[str]:
        """Lists the fields by which a stored row is found again."""
        names = [*self.same, self.date] if self.date else self.same
        return list(dict.fromkeys(names))
