"""The formulas that make a movement's amount and balance from the typed fields."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from noeva_dagster.rules.formulas import field_text


class Fee(NamedTuple):
    name: str
    sign: int  # -1 if it is taken off the amount as written, and 1 if it is added


class BalanceUse(NamedTuple):
    name: str
    is_against: bool  # it falls where the amount, as written, is positive
    is_before: bool  # it is the balance before each row


@dataclass(frozen=True)
class Calculation:
    """Holds one way to get the amount, with money that leaves the holder negative, and the balance after it."""

    column: str
    fee: Fee | None = None
    is_turned: bool = False
    balance: BalanceUse | None = None

    def formulas(self, amount: str, names: Mapping[str, str]) -> dict[str, str]:
        """Returns a formula for each field that must change. `names` has the new names of fields."""
        formulas = {}
        terms = self._amount_terms(names)
        if self.column != amount or self.fee or self.is_turned:
            formulas[names.get(amount, amount)] = _sum(terms)
        if self.balance is None:
            return formulas
        balance = names.get(self.balance.name, self.balance.name)
        is_owed = self.balance.is_against != self.is_turned
        balance_term = _Term(-1 if is_owed else 1, field_text(balance))
        if self.balance.is_before:
            formulas[balance] = _sum([balance_term, *terms])
        elif is_owed:
            formulas[balance] = _sum([balance_term])
        return formulas

    def _amount_terms(self, names: Mapping[str, str]) -> list["_Term"]:
        sign = -1 if self.is_turned else 1
        terms = [_Term(sign, field_text(names.get(self.column, self.column)))]
        if self.fee:
            fee = field_text(names.get(self.fee.name, self.fee.name))
            terms.append(_Term(sign * self.fee.sign, f"coalesce({fee}, 0)"))
        return terms


class _Term(NamedTuple):
    sign: int
    text: str


def _sum(terms: list[_Term]) -> str:
    formula = "0"
    for term in terms:
        operator = "+" if term.sign > 0 else "-"
        formula += f" {operator} {term.text}"
    return formula.removeprefix("0 + ")


@dataclass
class Movement:
    """Holds the calculations that the file leaves possible. More than one is a question."""

    amount: str  # the field that gets the result
    calculations: list[Calculation]
    notes: list[str] = field(default_factory=list)  # what they rest on
    unseen_fees: list[str] = field(default_factory=list)  # the fields that refuse a row with a fee

    @property
    def is_open(self) -> bool:
        return len(self.calculations) > 1

    @property
    def fields(self) -> set[str]:
        """Gives the fields that its formulas read or set, and those that refuse a row with a fee."""
        names = set(self.unseen_fees)
        for calculation in self.calculations:
            if not calculation.formulas(self.amount, {}):
                continue
            names |= {self.amount, calculation.column}
            names |= {part.name for part in (calculation.fee, calculation.balance) if part}
        return names

    def meaning(self, calculation: Calculation) -> str:
        """Says what sets this calculation apart from the others, for the user to choose by."""
        parts = []
        if len({other.column for other in self.calculations}) > 1:
            parts.append(f"{calculation.column} is what was booked")
        if len({other.is_turned for other in self.calculations}) > 1:
            parts.append("positive is money out" if calculation.is_turned else "positive is money in")
        if calculation.fee:
            parts.append(f"{calculation.fee.name} is charged on top")
        elif any(other.fee for other in self.calculations):
            parts.append("fees are included")
        return "; ".join(parts)
