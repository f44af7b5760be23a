"""Settles which columns hold a movement's amount: by a running balance, else by the headings, else by asking."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import polars as pl

from noeva_dagster.inspection import cues
from noeva_dagster.inspection.candidates import (
    Candidate,
    as_one,
    fee_columns,
    is_mostly_negative,
    likeliest,
    named_sides,
    pairs,
    singles,
)
from noeva_dagster.inspection.directions import settle_direction
from noeva_dagster.inspection.fields import Alternative, Choice, Proposal, Proposals, numbers_with_role, values_of
from noeva_dagster.inspection.formulas import BalanceUse, Calculation, Fee, Movement
from noeva_dagster.inspection.number_marks import follow_settled_marks
from noeva_dagster.inspection.orientation import Orientation, orientation_of
from noeva_dagster.inspection.running_balance import MOST_UNNAMED, Balances, RunningBalance
from noeva_dagster.inspection.table_kind import TableKind
from noeva_dagster.inspection.words import says


class _Proof(NamedTuple):
    candidate: Candidate
    fee: Fee | None
    balance: RunningBalance


def settle_amounts(rows: pl.DataFrame, proposals: Proposals, kind: TableKind) -> Movement | None:
    """Changes the proposals so that one has the role `amount`. Gives None if the table shows no amount."""
    follow_settled_marks(proposals)
    return _AmountFinder(rows, proposals, kind).movement()


@dataclass
class _AmountFinder:
    rows: pl.DataFrame
    proposals: Proposals
    kind: TableKind

    def __post_init__(self) -> None:
        self._balances = Balances(self.rows, self.proposals)
        self._fees = fee_columns(self.proposals)
        # Only in a table with dates may a number under an unknown heading be the amount.
        self._unnamed = numbers_with_role(self.proposals, None)[:MOST_UNNAMED] if self.kind.has_date else []

    def movement(self) -> Movement | None:
        columns = [*numbers_with_role(self.proposals, "amount"), *self._unnamed]
        candidates = [*pairs(self.rows, self.proposals), *singles(self.rows, self.proposals, columns)]
        # These are the amount only if a balance proves it.
        others = [name for role in ("price", "debit", "credit") for name in numbers_with_role(self.proposals, role)]
        others = [name for name in others if name not in self._fees]
        proofs = self._best_proofs([*candidates, *singles(self.rows, self.proposals, others)])
        if proofs:
            return self._proved(proofs)
        if not candidates:
            return None
        remaining = likeliest(candidates, self.rows, self.proposals)
        if not self._is_about_money(remaining):
            return None
        return self._movement_of(remaining, None)

    def _is_about_money(self, remaining: list[Candidate]) -> bool:
        """Several numbers under unknown headings may as well be measurements."""
        roles = {self.proposals[name].role for candidate in remaining for name in candidate.columns}
        if roles - {None}:
            return True
        if remaining[0].is_pair:
            return self.kind.has_date or is_mostly_negative(self._column(remaining[0].columns[0]))
        if len(self._unnamed) == 1:
            return True
        return self.kind.is_statement and any((candidate.values < 0).any() for candidate in remaining)

    def _column(self, name: str) -> pl.Series:
        proposal = self.proposals[name]
        return values_of(self.rows, name, proposal.choices[0] if proposal.is_number else {"type": "decimal"})

    def _best_proofs(self, candidates: list[Candidate]) -> list[_Proof]:
        """Returns the readings under which most rows add up. One that needs no fee is the simpler."""
        proofs = [proof for candidate in candidates for proof in self._proofs(candidate, [None])]
        is_complete = any(proof.balance.explained >= self.rows.height - 1 for proof in proofs)
        if not is_complete:
            fees = self._possible_fees([*self._fees, *self._unnamed])
            proofs += [proof for candidate in candidates for proof in self._proofs(candidate, fees)]

        def rank(proof: _Proof) -> tuple[int, bool]:
            return proof.balance.explained, proof.fee is None

        best = max(map(rank, proofs), default=None)
        return [proof for proof in proofs if rank(proof) == best]

    def _possible_fees(self, names: list[str]) -> list[Fee | None]:
        charged = [name for name in names if (self._column(name) != 0).any()]
        return [Fee(name, sign) for name, sign in product(charged, (-1, 1))]

    def _proofs(self, candidate: Candidate, fees: list[Fee | None]) -> Iterator[_Proof]:
        for fee in fees:
            values = candidate.values
            columns = list(candidate.columns)
            if fee and fee.name in columns:
                continue
            if fee:
                values = values + self._column(fee.name).fill_null(0) * fee.sign
                columns.append(fee.name)
            if balance := self._balances.following(values, columns):
                yield _Proof(candidate, fee, balance)

    def _proved(self, proofs: list[_Proof]) -> Movement:
        remaining = likeliest([proof.candidate for proof in proofs], self.rows, self.proposals)
        first = remaining[0]
        # Where two columns are equal, the balance will show if they ever differ.
        remaining = [other for other in remaining if other is first or (other.values != first.values).any()]
        proofs = [proof for proof in proofs if proof.candidate.columns == first.columns]
        balance = proofs[0].balance
        name = first.columns[0]
        if not first.is_pair:
            amount_choices = [proof.candidate.choice for proof in proofs]
            self.proposals[name].narrow(amount_choices, f"only so does it add up to {balance.name}")
        balance_choices = [choice for proof in proofs for choice in proof.balance.choices]
        self.proposals[balance.name].narrow(balance_choices, "only so does it follow the amounts")
        self._take_as_balance(balance)
        return self._movement_of(remaining, balance)

    def _take_as_balance(self, balance: RunningBalance) -> None:
        self._give_role(balance.name, "balance")
        if balance.marks:
            self.proposals[balance.name].add(balance.marks, f"{balance.marks['sign']} gives its sign")
            self.proposals[balance.marks["sign"]].role = "balance sign"
        if balance.kept_by:
            is_currency = self.rows[balance.kept_by].str.contains(r"^\s*[A-Z]{3}\s*$").all()
            self.proposals[balance.kept_by].role = "currency" if is_currency else "account"
            self.proposals[balance.kept_by].notes.append(f"each has its own {balance.name}")

    def _give_role(self, name: str, role: str) -> None:
        """Gives the role to this field, and takes it from any other."""
        for other in numbers_with_role(self.proposals, role):
            self.proposals[other].role = "figure"
        self.proposals[name].role = role

    def _movement_of(self, remaining: list[Candidate], balance: RunningBalance | None) -> Movement:
        first = remaining[0]
        if first.is_pair:
            return self._of_two_columns([candidate for candidate in remaining if candidate.is_pair], balance)
        name = first.columns[0]
        self._give_role(name, "amount")
        follow_settled_marks(self.proposals)
        settle_direction(self.rows, name, self.proposals, balance)
        proposal = self.proposals[name]
        is_directed = "signs" in proposal.options or says(proposal.heading, cues.NET)
        columns = [candidate.columns[0] for candidate in remaining if not candidate.is_pair]
        return self._completed(columns, balance, Orientation([False]) if is_directed else None)

    def _of_two_columns(self, remaining: list[Candidate], balance: RunningBalance | None) -> Movement:
        """Puts one signed amount in the place of two columns of which each row fills one."""
        pair = remaining[0]
        debit, credit = pair.columns
        joined = as_one([self.proposals[name] for name in pair.columns if self.proposals[name].is_number])
        orientation = None
        if named_sides(pair, self.proposals):
            orientation = self._join_by_headings(joined, debit, credit)
        elif balance and balance.is_against and not is_mostly_negative(self._column(debit)):
            joined.add(self._sides(credit, debit))
        elif balance or is_mostly_negative(self._column(debit)):
            joined.add(self._sides(debit, credit))
        else:
            self._ask_for_sides(joined, remaining)
            orientation = Orientation([False])
        name = _replace(self.proposals, pair.columns, joined)
        self._give_role(name, "amount")
        return self._completed([name], balance, orientation)

    def _sides(self, debit: str, credit: str) -> Choice:
        options: Choice = {"debit": debit, "credit": credit}
        if is_mostly_negative(self._column(debit)):
            options["debit_signed"] = True
        return options

    def _join_by_headings(self, joined: Proposal, debit: str, credit: str) -> Orientation:
        if is_mostly_negative(self._column(credit)) and not is_mostly_negative(self._column(debit)):
            joined.add(self._sides(credit, debit), "the other way round, as only `debit` may have minus signs")
            return Orientation([True], f"{debit} is money out, by its heading")
        joined.add(self._sides(debit, credit), "their headings name money out and money in")
        return Orientation([False])

    def _ask_for_sides(self, joined: Proposal, remaining: list[Candidate]) -> None:
        ways = []
        for pair in remaining:
            for debit, credit in (pair.columns, pair.columns[::-1]):
                ways.append(Alternative(self._sides(debit, credit), f"{debit} is money out, and {credit} money in"))
        joined.leave_open(ways)
        joined.options = joined.options | ways[0].choice

    def _completed(self, columns: list[str], found: RunningBalance | None, orientation: Orientation | None) -> Movement:
        """Settles the fee and the sign, now that the amount has its direction. `columns` may each be the amount."""
        name = columns[0]
        proposal = self.proposals[name]
        candidate = Candidate((name,), proposal.choices[0], self._column(name))
        proofs = self._proofs_with_fees(candidate, found) if found else []
        balance = proofs[0].balance if proofs else None
        fees = [proof.fee for proof in proofs] or self._unproved_fees(proposal)
        orientation = orientation or orientation_of(candidate.values, self.rows, self.proposals, self.kind, balance)
        use = None
        if not _is_direction_open(proposal):
            self._note_agreement(proposal, balance)
            use = _use_of(balance)
        if not self.kind.is_statement:
            columns = [name]
        calculations = []
        for column, fee, is_turned in product(columns, fees, orientation.turns):
            calculation = Calculation(column, fee, is_turned, use)
            calculations.append(calculation if proofs else _with_fee_as_a_cost(calculation))
        return Movement(name, calculations, _notes(calculations, orientation))

    def _proofs_with_fees(self, candidate: Candidate, found: RunningBalance) -> list[_Proof]:
        unnamed = numbers_with_role(self.proposals, None) if found.steps > 2 else []
        fees = self._possible_fees([*self._fees, *unnamed[:MOST_UNNAMED]])
        proofs = [proof for proof in self._proofs(candidate, [None, *fees]) if proof.balance.name == found.name]
        most = max((proof.balance.agreeing for proof in proofs), default=0)
        best = [proof for proof in proofs if proof.balance.agreeing == most]
        if len(best) == 1:
            return best
        # The balance does not test the oldest row. If only that has a fee, it proves nothing about fees.
        is_net = says(self.proposals[candidate.columns[0]].heading, cues.NET)
        possible = [None] if is_net else [None, *map(self._as_charge, self._fees)]
        return [proof for proof in best if proof.fee in possible] or best[:1]

    def _as_charge(self, name: str) -> Fee:
        return Fee(name, 1 if is_mostly_negative(self._column(name)) else -1)

    def _unproved_fees(self, amount: Proposal) -> list[Fee | None]:
        if not self.kind.is_statement or says(amount.heading, cues.NET):
            return [None]
        charged = [name for name in self._fees if (self._column(name) != 0).any()]
        return [None, *map(self._as_charge, charged)]

    def _note_agreement(self, amount: Proposal, balance: RunningBalance | None) -> None:
        if balance is None:
            for name in numbers_with_role(self.proposals, "balance"):
                self.proposals[name].notes.append("the amounts do not prove it")
        elif balance.agreeing == balance.steps:
            amount.notes.append(f"it adds up to {balance.name}")
        else:
            amount.notes.append(f"{balance.name} follows it in only {balance.agreeing:,} of {balance.steps:,} rows")


def _use_of(balance: RunningBalance | None) -> BalanceUse | None:
    if balance is None or 2 * balance.agreeing <= balance.steps:
        return None
    return BalanceUse(balance.name, balance.is_against, balance.is_before)


def _with_fee_as_a_cost(calculation: Calculation) -> Calculation:
    """Where money out is positive, a fee adds to the amount as it is written."""
    fee = calculation.fee
    if fee is None or not calculation.is_turned:
        return calculation
    return replace(calculation, fee=Fee(fee.name, -fee.sign))


def _is_direction_open(amount: Proposal) -> bool:
    return any(choice.get("signs") != amount.options.get("signs") for choice in amount.choices)


def _notes(calculations: list[Calculation], orientation: Orientation) -> list[str]:
    calculation = calculations[0]
    if len(calculations) > 1:
        return []
    notes = [orientation.why] if calculation.is_turned else []
    if calculation.fee:
        notes.append(f"the balance shows that {calculation.fee.name} is charged on top")
    if calculation.balance and calculation.balance.is_against != calculation.is_turned:
        notes.append("the balance is what is owed")
    if calculation.balance and calculation.balance.is_before:
        notes.append("the balance is the one before each row")
    return notes


def _replace(proposals: Proposals, pair: tuple[str, ...], joined: Proposal) -> str:
    """Puts the joined amount where the first of the pair was, and returns its name."""
    joined_name = "signed_amount" if "amount" in proposals else "amount"
    before = dict(proposals)
    proposals.clear()
    for name, proposal in before.items():
        if name in pair:
            proposals[joined_name] = joined
        else:
            proposals[name] = proposal
    return joined_name
