"""Holds a book against the balances of its statements. `reconcile` asks about the gaps that no row could close."""

from collections.abc import Collection

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.model.records import file_origin
from noeva_dagster.state.gaps import Gap
from noeva_dagster.state.statements import Statement, without_replaced
from noeva_dagster.steps.accumulate.by_evidence import LinedBook
from noeva_dagster.steps.reconcile.accounts import REPLACED, BookFindings, accounts_of, may_be_bridged
from noeva_dagster.steps.reconcile.gaps import ask_about, noted_statements, statements_as_of, waiting_files_as_of


class Balances:
    def __init__(self, reconcile: str, replaced_files: Collection[str], context: StepContext) -> None:
        """`reconcile` is the name of that step."""
        run = context.run
        self._context = context
        own = noted_statements(run.folder, reconcile) if run.folder.is_ok(reconcile) else None
        self._known = statements_as_of(run, reconcile, own)
        self._waiting = waiting_files_as_of(run, self._known)
        self._replaced = {
            statement.id: REPLACED for statement in self._known if file_origin(statement.origin) in replaced_files
        }
        self._asked: set[str] = set()  # by `reconcile`
        self.narrow_gaps: list[Gap] = []
        for account in accounts_of(self._known, self._waiting, BookFindings()):
            for gap in account.gaps:
                if may_be_bridged(gap, account):
                    self.narrow_gaps.append(gap)
                else:
                    self._asked.add(gap.id)

    @property
    def statements(self) -> list[Statement]:
        return [statement for statement in self._known if not statement.is_held]

    def _old_versions(self) -> list[str]:
        """Lists the ids of the statements that were issued again.

        `reconcile` forgets a statement that comes again under its name. The book keeps its rows.
        """
        current = without_replaced(self._known)
        if len(current) == len(self._known):
            return []
        return sorted({statement.id for statement in self.statements} - {statement.id for statement in current})

    def _findings_of(self, book: LinedBook | None) -> BookFindings:
        if book is None:
            return BookFindings(set_aside=self._replaced)
        return BookFindings(
            set_aside=self._replaced | book.states(),
            remainders=book.remainders(self._known),
            in_doubt=sorted(book.in_doubt),
            kept={account: count for account, count in book.kept_by_answer.items() if count},
            breaks=book.breaks(),
            old_versions=self._old_versions(),
        )

    def checked(self, book: LinedBook | None) -> tuple[BookFindings, pl.DataFrame]:
        """Returns what was found, and the records of the open questions."""
        findings = self._findings_of(book)
        gaps = self.narrow_gaps
        if findings.set_aside or findings.old_versions or findings.breaks:
            accounts = accounts_of(self._known, self._waiting, findings)
            gaps = [gap for account in accounts for gap in account.gaps if gap.id not in self._asked]
        bridged = {gap.id for gap in gaps if book and book.bridges(gap)}
        findings.bridged.extend(sorted(bridged))
        return findings, ask_about([gap for gap in gaps if gap.id not in bridged], self._context)
