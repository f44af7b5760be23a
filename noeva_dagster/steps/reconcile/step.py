from collections import Counter
from collections.abc import Iterator, Sequence
from typing import ClassVar, Literal

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.inquiry import close_earlier_inquiries
from noeva_dagster.engine.protocols import Asking, Stateful
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.engine.step import Outcome, Step
from noeva_dagster.model.errors import counted
from noeva_dagster.model.field_references import Reference
from noeva_dagster.model.options import Text
from noeva_dagster.model.records import Kind, require_fields
from noeva_dagster.state import gaps
from noeva_dagster.state.batches import Batches
from noeva_dagster.state.operations import Operations
from noeva_dagster.state.statements import Statement, Statements
from noeva_dagster.steps.reconcile.accounts import HELD, PROVED, Account, BookFindings, accounts_of, may_be_bridged
from noeva_dagster.steps.reconcile.banks import AccountBanks
from noeva_dagster.steps.reconcile.columns import is_exact
from noeva_dagster.steps.reconcile.files import whole_files
from noeva_dagster.steps.reconcile.gaps import ask_about, noted_statements, statements_as_of, waiting_files_as_of
from noeva_dagster.steps.reconcile.proof import (
    ACCOUNT,
    AMOUNT,
    BALANCE,
    CLOSING,
    CURRENCY,
    DATE,
    OPENING,
    STATEMENT,
)
from noeva_dagster.steps.reconcile.proving import Proving

KNOWN_BY_NAME = frozenset({"currency", "statement", "status"})  # no option says where these fields are


class Reconcile(Stateful, Asking):
    """Proves each statement: its opening balance and its booked movements give its closing one, in one currency.

    A statement is the rows of one file with the same account, `statement`, opening and closing. One that does not add
    up is held whole: it is one dead letter, and its other rows count as merged. One with a single balance is proved
    from the statement before it, and one with none passes as `unproved`. The step remembers them all, and asks about
    each gap between two. It reports `proved`, `unproved`, `held` (rows) and `gaps`.
    """

    action: Literal["reconcile"] = "reconcile"
    running: Text | None = "balance"
    """The field with the balance after each row, oldest or newest first. Each row's is then proved too. The default
    applies if the rows have such a number. `null` turns it off."""
    amount: Text = "amount"
    """The field of each movement, with its sign."""
    opening: Text = "opening"
    """The field of the statement's first balance."""
    closing: Text = "closing"
    """The field of its last."""
    account: Text = "account"
    """The field of the account. Without one, each layout's files are one account."""
    date: Text = "date"
    """The field that puts statements in order."""

    takes, gives, refuses = Kind.ROWS, Kind.ROWS, Kind.ROWS
    questions: ClassVar = {gaps.GAP: gaps.CHOICES}
    example = "{name: proved, action: reconcile}"
    field_references: ClassVar = {
        "running": Reference.NAMES,
        "amount": Reference.NAMES,
        "opening": Reference.NAMES,
        "closing": Reference.NAMES,
        "account": Reference.NAMES,
        "date": Reference.NAMES,
    }

    def why_name_is_fixed(self, field_name: str) -> str | None:
        return "knows the field by this name" if field_name in KNOWN_BY_NAME else None

    @property
    def proof_fields(self) -> dict[str, str]:
        """Gives the field for each of the proof's columns."""
        fields = {AMOUNT: self.amount, OPENING: self.opening, CLOSING: self.closing, BALANCE: self.running or ""}
        return fields | {ACCOUNT: self.account, DATE: self.date, CURRENCY: CURRENCY, STATEMENT: STATEMENT}

    def outcomes(self, batches: Batches, context: StepContext) -> Iterator[Outcome]:
        fields = self.proof_fields
        running = batches.empty.get_column(fields[BALANCE], default=None)
        has_running_balance = running is not None and is_exact(running)
        if "running" not in self.model_fields_set and not has_running_balance:
            fields[BALANCE] = ""
        work = Proving(fields, context, batches.empty, AccountBanks(lambda: self._earlier_statements(context.run)))
        required_options = {"amount", *self.model_fields_set} & {"running", *fields}
        for records in whole_files(batches, context):
            for option in required_options:
                require_fields(records, filter(None, [getattr(self, option)]), option)
            yield work.outcome(records)
        yield from work.of_statements_without_rows()
        work.held.close()
        context.run.folder.save_note(self.name, {"statements": [vars(statement) for statement in work.known]})

        known = statements_as_of(context.run, self.name, work.known)
        accounts = accounts_of(known, waiting_files_as_of(context.run, known), BookFindings())
        questions = _ask_about_gaps(accounts, context)
        _report_held_earlier(accounts, context)
        _report_proved(work.known, accounts, context)
        if questions.height:
            yield Outcome(batches.empty, [questions], records_in=questions.height)

    def _earlier_statements(self, run: RunContext) -> list[Statement]:
        known = statements_as_of(run, self.name, None)
        return [statement for statement in known if statement.arrival < run.arrival]

    def commit(self, run: RunContext, operations: Operations, delivered: bool) -> None:
        own = noted_statements(run.folder, self.name)
        Statements(operations, run.pipeline, run.key_of(self.name)).commit(run.arrival, own, self.name)
        close_earlier_inquiries(run, operations, self.name)


def _ask_about_gaps(accounts: Sequence[Account], context: StepContext) -> pl.DataFrame:
    """Returns the records of the open questions. A book that follows has the rows, and so decides the close cases."""
    has_book = any(isinstance(step, Step) and step.action == "accumulate" for step in context.position.neighbours.after)
    certain: list[gaps.Gap] = []
    left_to_book: list[gaps.Gap] = []
    for account in accounts:
        for gap in account.gaps:
            if has_book and may_be_bridged(gap, account):
                left_to_book.append(gap)
            else:
                certain.append(gap)
    return ask_about(certain, context, left_to_book)


def _report_held_earlier(accounts: Sequence[Account], context: StepContext) -> None:
    held = [statement for statement in _in_state(HELD, accounts) if statement.arrival != context.run.arrival]
    if held and not context.run.rerun.is_pass:
        context.report.incomplete = True
        context.warn(f"{counted(len(held), 'statement')} of earlier runs still held, such as one in {held[0].file}")


def _report_proved(arrived: Sequence[Statement], accounts: Sequence[Account], context: StepContext) -> None:
    """A statement with one balance counts as proved where the one before it confirms that."""
    passed = [statement for statement in arrived if not statement.is_held]
    confirmed = {statement.id for statement in _in_state(PROVED, accounts) if statement.is_unproved}
    unproved: Counter[str] = Counter()
    for statement in passed:
        if statement.is_unproved and statement.id not in confirmed:
            unproved[statement.file] += 1
    for file, count in unproved.items():
        context.warn(f"{file}: {counted(count, 'statement')} passed unproved, for lack of two balances")
    figures = {"proved": len(passed) - unproved.total(), "unproved": unproved.total()}
    for name, figure in figures.items():
        setattr(context.report, name, figure)


def _in_state(state: str, accounts: Sequence[Account]) -> list[Statement]:
    return [statement for account in accounts for statement in account.in_state(state)]
