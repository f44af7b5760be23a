"""Each account's statements as people see them, and the accepting of a gap."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import polars as pl

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.engine.inquiry import inquiry_origin
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.records import KEY, digest
from noeva_dagster.state.corrections import FIXED, Correction, answers_among, corrections_of
from noeva_dagster.state.gaps import ACCEPT, GAP, Gap
from noeva_dagster.state.shares import STEP, Shares
from noeva_dagster.state.statements import Statement, Statements
from noeva_dagster.steps.accumulate.step import Accumulate
from noeva_dagster.steps.reconcile.accounts import Account, BookFindings, accounts_of
from noeva_dagster.steps.reconcile.gaps import waiting_files
from noeva_dagster.steps.reconcile.proving import UNRECONCILED
from noeva_dagster.steps.reconcile.step import Reconcile
from noeva_dagster.triage.fixing import Triage


@dataclass(frozen=True)
class StatementLine:
    """A statement, or a gap."""

    state: str
    about: Statement | Gap


class StatementList:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._home = pipeline.home
        self._keys: dict[str, str] = {}
        self._accounts_by_step: dict[str, list[Account]] = {}
        steps = [step.name for step in pipeline.steps if isinstance(step, Reconcile)]
        if steps and self._home.exists():
            self._keys = pipeline.step_keys(self._home).by_name
            self._accounts_by_step = {step: self._accounts_of(step) for step in steps}
        self.accounts = [account for accounts in self._accounts_by_step.values() for account in accounts]

    def _accounts_of(self, step: str) -> list[Account]:
        known = Statements(self._home.operations, self._pipeline.name, self._keys[step]).known()
        waiting = waiting_files(self._home, self._pipeline.name, known)
        return accounts_of(known, waiting, self._book_after(step))

    def _book_after(self, step: str) -> BookFindings:
        graph = self._pipeline.graph
        books = [name for name in graph.downstream(step) if isinstance(graph.steps[name], Accumulate)]
        latest = Shares(self._home, self._pipeline.name, self._keys[books[0]]).latest() if books else None
        return BookFindings.from_note(latest.note(STEP).get("findings", {}) if latest else {})

    @cached_property
    def _corrections(self) -> list[Correction]:
        return corrections_of(self._home.operations, self._pipeline.name)

    @cached_property
    def accepted(self) -> set[str]:
        """The ids of the gaps that someone has accepted, or that the definition accepts."""
        gaps = [gap for account in self.accounts for gap in account.gaps]
        if not gaps or self._pipeline.answers.get(GAP) == ACCEPT:
            return {gap.id for gap in gaps}
        answers = answers_among(self._corrections)
        return {gap.id for gap in gaps if gap.question.key in answers}

    def open_gaps(self) -> list[Gap]:
        return [gap for account in self.accounts for gap in account.gaps if gap.id not in self.accepted]

    def lines(self, account: Account) -> Iterator[StatementLine]:
        gaps_before = defaultdict(list)
        for gap in account.gaps:
            gaps_before[gap.after.id].append(gap)
        for listed in account.statements:
            for gap in gaps_before.pop(listed.statement.id, ()):
                yield StatementLine("accepted" if gap.id in self.accepted else "missing", gap)
            yield StatementLine(listed.state, listed.statement)

    @cached_property
    def _balance_fixes(self) -> dict[str, list[Correction]]:
        by_origin = defaultdict(list)
        for correction in self._corrections:
            if correction.state == FIXED and correction.code == UNRECONCILED:
                by_origin[correction.origin].append(correction)
        return by_origin

    def corrected_balances(self, statement: Statement) -> list[str]:
        """Describes each balance of the statement that someone typed, with the bank's own figure."""
        descriptions = []
        for fix in self._balance_fixes.get(statement.origin, ()):
            account = json.loads(fix.key or "{}").get("account") or ""
            if account != statement.account:
                continue
            for name, balance in (("opening", statement.opening), ("closing", statement.closing)):
                change = fix.changes.get(name)
                if change and change["new"] and balance and Decimal(change["new"]) == Decimal(balance):
                    banks_figure = change["old"] or "none"
                    descriptions.append(f"{name} balance corrected to {balance}, where the bank has {banks_figure}")
        return descriptions

    def verdict(self, account: Account) -> str:
        corrected = sum(1 for listed in account.statements if self.corrected_balances(listed.statement))
        return account.verdict(self.accepted, corrected)

    def accept(self, ids: Sequence[str], who: str | None = None) -> None:
        """Answers `accept` to the question about each of these gaps."""
        gaps: dict[str, tuple[str, Gap]] = {}
        for step, accounts in self._accounts_by_step.items():
            for account in accounts:
                gaps |= {gap.id: (step, gap) for gap in account.gaps}
        for gap_id in ids:
            if gap_id not in gaps:
                raise NoevaError(f"no gap has the id `{gap_id}`; see `noeva statements`")
        triage = Triage(self._pipeline, who)
        for gap_id in set(ids) - self.accepted:
            step, gap = gaps[gap_id]
            self._accept_gap(triage, step, gap)

    def _accept_gap(self, triage: Triage, step: str, gap: Gap) -> None:
        letters = triage.letters.open_questions().filter(pl.col(KEY) == gap.question.key)
        if letters.height:
            triage.answer(dict.fromkeys(letters["id"], ACCEPT))
            return
        origin = inquiry_origin(self._keys[step])
        letter_id = f"{digest(self._pipeline.name, self._keys[step], origin)}-{digest(gap.question.key)}"
        triage.answer_unasked(gap.question, ACCEPT, {"letter": letter_id, "step": step, "origin": origin})
