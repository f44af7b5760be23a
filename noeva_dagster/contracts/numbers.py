"""Amounts and whole numbers. Never rounded, never through a float, never guessed."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import polars as pl

from noeva_dagster.contracts.reading import Refusal

PRECISION = 38
SPACES = " \u00a0\u202f"
_THOUSANDS = {".": ".", ",": ",", " ": SPACES, "'": "'’"}
_MINUS = "-−"
_INT64 = 2**63
_LONGEST = 100  # characters


class _Convention(NamedTuple):
    decimal_mark: str
    thousands_marks: str  # the characters that may group digits, if any


class _Digits(NamedTuple):
    whole: str  # without leading zeros
    fraction: str  # without trailing zeros


_USUAL_CONVENTIONS = [_Convention(".", ","), _Convention(",", ".")]


@dataclass(frozen=True)
class NumberReader:
    scale: int | None  # None for an integer
    decimal_mark: str | None = None
    thousands_mark: str | None = None
    currency: str | None = None
    unsigned: str | None = None  # why a negative is refused, if it is

    @property
    def _has_declared_marks(self) -> bool:
        return bool(self.decimal_mark or self.thousands_mark)

    @cached_property
    def _conventions(self) -> list[_Convention]:
        """Lists the ways of writing a number that the declared marks allow."""
        decimal_marks = [mark for mark in self.decimal_mark or ".," if mark != self.thousands_mark]
        if self._has_declared_marks:
            thousands = _THOUSANDS.get(self.thousands_mark or "", "")
            return [_Convention(mark, thousands) for mark in decimal_marks]
        return [
            _Convention(mark, thousands)
            for mark in decimal_marks
            for thousands in _THOUSANDS.values()
            if thousands != mark
        ]

    @property
    def _quick_decimals(self) -> int:
        """Three decimals after an undeclared mark may be a thousand, so those are left to the exact reading."""
        scale = self.scale or 0
        return scale if len(self._conventions) == 1 else min(scale, 2)

    def _with_affixes(self, digits: str) -> str:
        """Returns the pattern of these digits with a sign and the currency, in any usual order."""
        gap = f"[{SPACES}]*"
        money = pl.escape_regex(self.currency or "")
        priced = f"(?:{money}{gap}{digits}|{digits}(?:{gap}{money})?)" if money else digits
        forms = ["(?:\\+{gap})?{}", "[{minus}]{gap}{}", "{}{gap}[{minus}]", r"\({gap}{}{gap}\)"]
        signed = [form.format(priced, gap=gap, minus=_MINUS) for form in forms]
        if money:
            inner = "|".join(form.format(digits, gap=gap, minus=_MINUS) for form in forms)
            signed += [f"{money}{gap}(?:{inner})", f"(?:{inner}){gap}{money}"]
        return f"^(?:{'|'.join(signed)})$"

    def quick(self, text: pl.Expr) -> list[pl.Expr]:
        decimal_marks = dict.fromkeys(convention.decimal_mark for convention in self._conventions)
        readings = [self._quick_bare(text, _Convention(mark, "")) for mark in decimal_marks]
        first, *others = self._conventions
        if not others and len(first.thousands_marks) == 1:
            readings.append(self._quick_bare(text, first))
        likely = self._conventions if self._has_declared_marks else _USUAL_CONVENTIONS
        return readings + [self._quick_with_affixes(text, convention) for convention in likely]

    def _quick_bare(self, text: pl.Expr, convention: _Convention) -> pl.Expr:
        """Reads numbers that have nothing beside their digits and marks but a leading minus."""
        mark, thousands = convention
        decimals = self._quick_decimals
        minus = "" if self.unsigned else "-?"
        fraction = f"(?:[{mark}][0-9]{{1,{decimals}}})?" if decimals else ""
        whole = "[0-9]{1,18}"
        ungrouped = text
        if thousands:
            whole = f"(?:{whole}|{_grouped(thousands, '{1,5}')})"
            ungrouped = text.str.replace_all(thousands, "", literal=True)
        fits = text.str.contains(f"^{minus}{whole}{fraction}$")
        return pl.when(fits).then(self.typed(_with_point(ungrouped, mark)))

    def _quick_with_affixes(self, text: pl.Expr, convention: _Convention) -> pl.Expr:
        mark, thousands = convention
        decimals = self._quick_decimals
        fraction = f"[{mark}][0-9]{{1,{decimals}}}" if decimals else ""
        digits = f"[0-9]{{1,18}}(?:{fraction})?"
        if thousands and len(self._conventions) == 1:
            digits = f"(?:{digits}|{_grouped(thousands, '{1,5}')}(?:{fraction})?)"
        elif thousands and fraction:  # with undeclared marks, only the decimals show that the other mark groups
            digits = f"(?:{digits}|{_grouped(thousands, '{1,5}')}{fraction})"
        bare = text.str.replace(self.currency, "", literal=True) if self.currency else text
        negative = bare.str.contains(f"[{_MINUS}(]")
        size = self.typed(_with_point(bare.str.replace_all(f"[^0-9{mark}]", ""), mark))
        signed = pl.when(~negative).then(size).otherwise(None if self.unsigned else -size)
        return pl.when(text.str.contains(self._with_affixes(digits))).then(signed)

    @cached_property
    def _shape(self) -> re.Pattern[str]:
        return re.compile(self._with_affixes(f"[.,]?[0-9](?:[0-9.,'’{SPACES}]*[0-9])?"))

    @cached_property
    def _digit_patterns(self) -> list[re.Pattern[str]]:
        """Has a pattern for each convention, whose groups are the whole part and the decimals."""
        patterns = []
        for mark, thousands in self._conventions:
            grouped = f"|{_grouped(thousands, '+')}" if thousands else ""
            patterns.append(re.compile(f"([0-9]*{grouped})(?:[{mark}]([0-9]+))?"))
        return patterns

    def exact(self, text: str) -> str:
        if len(text) > _LONGEST or not self._shape.fullmatch(text):
            raise Refusal(self._why_no_number(text))
        bare = text.replace(self.currency, "", 1) if self.currency else text
        digits = self._only_reading(bare.strip(f"{_MINUS}+(){SPACES}"))
        self._check_size(digits)
        number = digits.whole or "0"
        if digits.fraction:
            number += f".{digits.fraction}"
        has_minus = any(sign in bare for sign in f"{_MINUS}(")
        if not has_minus or number == "0":
            return number
        if self.unsigned:
            raise Refusal(self.unsigned)
        return f"-{number}"

    def _only_reading(self, written: str) -> _Digits:
        """Reads digits and marks under each convention. Those that fit must agree."""
        readings = set()
        for pattern in self._digit_patterns:
            if found := pattern.fullmatch(written):
                whole = re.sub("[^0-9]", "", found[1])
                fraction = found[2] or ""
                readings.add(_Digits(whole.lstrip("0"), fraction.rstrip("0")))
        if len(readings) > 1:
            raise Refusal("the mark may stand for decimals or for thousands; set `decimal_mark` and `thousands_mark`")
        if readings:
            return readings.pop()
        if self._has_declared_marks:
            raise Refusal("its marks do not fit `decimal_mark` and `thousands_mark`")
        raise Refusal("not a number: its marks neither start the decimals nor group by three")

    def _check_size(self, digits: _Digits) -> None:
        if self.scale is None:
            if digits.fraction:
                raise Refusal("not a whole number")
            is_too_large = int(digits.whole or 0) >= _INT64
        else:
            if len(digits.fraction) > self.scale:
                raise Refusal(f"more than {self.scale} decimals, and nothing is rounded; raise `scale` to keep them")
            is_too_large = len(digits.whole) > PRECISION - self.scale
        if is_too_large:
            raise Refusal("too large a number; if it is an identifier, make it `text`")

    def _why_no_number(self, text: str) -> str:
        if len(text) <= _LONGEST and (found := _NUMBER_AND_WORD.fullmatch(text)):
            word = found[1] or found[2]
            if word.upper() in ("CR", "DR", "DB"):
                return "not a number: it has a credit or debit mark; set `signs`, such as {DR: -1, CR: 1}"
            return "not a number; if what stands beside the digits is its currency, set `currency`"
        if "E" in text.upper() and _EXPONENT.fullmatch(text):
            return "not a number but an exponent form, in which a spreadsheet may have lost digits"
        return "not a number"

    def typed(self, canonical: pl.Expr) -> pl.Expr:
        return canonical.cast(pl.Int64 if self.scale is None else pl.Decimal(PRECISION, self.scale), strict=False)


_WORD = r"([^\d\s()+\-−.,][^\d\s()+\-−]{0,3})"
_NUMBER_AND_WORD = re.compile(rf"[-−+(\s]*(?:{_WORD}[-−+(\s]*[\d.,' ]*\d|\d[\d.,' ]*[-)\s]*{_WORD})[-)\s]*")
_EXPONENT = re.compile(r"[-+]?[\d.,]+[eE][-+]?\d+")


def _grouped(marks: str, times: str) -> str:
    """Returns the pattern of digits grouped by three. Commas may also group as in India: twos before the last three."""
    indian = f"|[1-9][0-9]?(?:,[0-9]{{2}}){times},[0-9]{{3}}" if marks == "," else ""
    return f"(?:[1-9][0-9]{{0,2}}(?:[{marks}][0-9]{{3}}){times}{indian})"


def _with_point(text: pl.Expr, mark: str) -> pl.Expr:
    return text if mark == "." else text.str.replace(mark, ".", literal=True)
