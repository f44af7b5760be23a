"""What a column keeps exactly. A database rounds, or guesses, where it might be expected to refuse."""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

import polars as pl

_NUMBER = re.compile(r"\s*[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,6})?\s*")
_PADDED = r"^\s*[+-]?0[0-9]"
# Any number with so many digits comes back from a float as it went in.
DOUBLE_DIGITS = 15
SINGLE_DIGITS = 6


class RowRefusal(NamedTuple):
    cause: str  # holds no data
    found: str | None = None
    column: str | None = None
    lacks_parent: bool = False


Refusals = dict[int, RowRefusal]  # by a row's position


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    is_number: bool = False
    scale: int | None = None  # the decimals to which it rounds
    digits: int | None = None  # the significant ones that it keeps, as a float
    keeps_integers: bool = False  # of 64 bits, whatever `digits` says

    def refusals(self, values: pl.Series) -> Refusals:
        """Expressions find the values that may change, and each distinct one of those gets an exact look."""
        if self._keeps_all(values):
            return {}
        texts = values.cast(pl.String)
        positions = self._may_change(texts).arg_true()
        doubtful = texts.gather(positions)
        causes = {text: self._cause(text) for text in doubtful.unique()}
        refused = {}
        for position, text in zip(positions, doubtful, strict=True):
            cause = causes[text]
            if cause:
                refused[position] = RowRefusal(cause, repr(text), self.name)
        return refused

    def _keeps_all(self, values: pl.Series) -> bool:
        """Says whether the types alone, or the size of the numbers, show that no value would change."""
        dtype = values.dtype
        if not self.is_number:
            return True
        if dtype == pl.String:
            return False
        if not dtype.is_numeric():
            return True
        if dtype.is_float():
            return self.digits == DOUBLE_DIGITS
        if self.scale is not None and getattr(dtype, "scale", 0) > self.scale:
            return False
        if self.digits is None:
            return True
        sizes = values.to_physical().cast(pl.Float64).abs()
        return bool((sizes < 10**self.digits).all())

    def _may_change(self, texts: pl.Series) -> pl.Series:
        patterns = [_PADDED, "[eE]"]
        if self.scale is not None:
            patterns.append(rf"\.[0-9]{{{self.scale}}}0*[1-9]" if self.scale >= 0 else "")
        return texts.str.contains("|".join(patterns)) | (texts.str.len_bytes() > (self.digits or 2**31))

    def _cause(self, text: str) -> str | None:
        if not _NUMBER.fullmatch(text):
            return None  # the database's to judge
        if re.search(_PADDED, text):
            return (
                f"a column of type {self.type} would drop the leading zeros; if they may go, `validate` it as a number"
            )
        return None if self._keeps(Decimal(text)) else f"a column of type {self.type} would round this number"

    def _keeps(self, number: Decimal) -> bool:
        digits = "".join(map(str, number.as_tuple().digits)).rstrip("0")
        if not digits or (self.keeps_integers and is_integer(number)):
            return True
        if self.scale is not None:
            return len(digits) - number.adjusted() - 1 <= self.scale
        return self.digits is None or Decimal(f"{float(number):.{self.digits}g}") == number


def is_integer(number: Decimal) -> bool:
    """Says whether the number is whole and fits in 64 bits."""
    return -(2**63) <= number < 2**63 and number == number.to_integral_value()


def as_number(text: str) -> int | float | str:
    if not _NUMBER.fullmatch(text):
        return text
    number = Decimal(text)
    return int(number) if is_integer(number) else float(number)
