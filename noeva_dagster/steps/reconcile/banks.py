"""Keeps the accounts of two banks apart that have the same number. An OFX account's number does not name its bank."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

from noeva_dagster.state.statements import Statement
from noeva_dagster.steps.reconcile.proof import Verdict

STATED_BANK = "bank"  # the field of a statement's dead letter, by which a person says that two banks are one


class AccountBanks:
    def __init__(self, earlier: Callable[[], Sequence[Statement]]) -> None:
        """`earlier` gives the statements of earlier arrivals. It is called only once a file names a bank."""
        self._earlier = earlier

    @cached_property
    def _by_account(self) -> dict[str, set[str]]:
        banks: dict[str, set[str]] = defaultdict(set)
        for statement in self._earlier():
            if statement.bank and not statement.is_held:
                banks[statement.account].add(statement.bank)
        return banks

    def add(self, statement: Statement) -> None:
        if statement.bank and not statement.is_held:
            self._by_account[statement.account].add(statement.bank)

    def clash(self, account: str, bank: str | None) -> Verdict | None:
        """Gives None unless the account is known, and only at other banks."""
        if not bank:
            return None
        known = self._by_account[account]
        if not known or bank in known:
            return None
        other = min(known)
        advice = f"If it is the same account, fix `{STATED_BANK}` to {other}. If not, `set` its `account` in a layout"
        return Verdict("another bank has an account of this number", f"the bank is {bank}, not {other}. {advice}")
