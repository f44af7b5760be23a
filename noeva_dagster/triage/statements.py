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
class Line:
    """A statement, or a gap."""

    state: str
    about: Statement | Gap


class StatementList:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._home = pipeline.home
        self._by_step: dict[str, list[Account]] = {}
        steps = [step.name for step in pipeline.steps if isinstance(step, Reconcile)]
        self._keys = pipeline.step_keys(self._home).by_name if steps and self._home.exists() else {}
        for name in steps if self._keys else ():
            known = Statements(self._home.operations, pipeline.name, self._keys[name]).known()
            waiting = waiting_files(self._home, pipeline.name, known)
            self._by_step[name] = accounts_of(known, waiting, self._book_after(name))
        self.accounts = [account for accounts in self._by_step.values() for account in accounts]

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
        """The ids of the gaps."""
        gaps = [gap for account in self.accounts for gap in account.gaps]
        if not gaps or self._pipeline.answers.get(GAP) == ACCEPT:
            return {gap.id for gap in gaps}
        answers = answers_among(self._corrections)
        return {gap.id for gap in gaps if gap.question.key in answers}

    def open_gaps(self) -> list[Gap]:
        return [gap for account in self.accounts for gap in account.gaps if gap.id not in self.accepted]

    def lines(self, account: Account) -> Iterator[Line]:
        gaps_before = defaultdict(list)
        for gap in account.gaps:
            gaps_before[gap.after.id].append(gap)
        for listed in account.statements:
            for gap in gaps_before.pop(listed.statement.id, ()):
                yield Line("accepted" if gap.id in self.accepted else "missing", gap)
            yield Line(listed.state, listed.statement)

    @cached_property
    def _fixes(self) -> dict[str, list[Correction]]:
        by_origin = defaultdict(list)
        for each in self._corrections:
            if each.state == FIXED:
                by_origin[each.origin].append(each)
        return by_origin

    def corrected_balances(self, statement: Statement) -> list[str]:
        """In words: each balance that someone typed, with the bank's own figure."""
        found = []
        for fix in self._fixes.get(statement.origin, ()):
            for name in ("opening", "closing") if fix.code == UNRECONCILED else ():
                change, balance = fix.changes.get(name), getattr(statement, name)
                is_its_own = (json.loads(fix.key or "{}").get("account") or "") == statement.account
                if change and change["new"] and balance and is_its_own and Decimal(change["new"]) == Decimal(balance):
                    found.append(f"{name} balance corrected to {balance}, where the bank has {change['old'] or 'none'}")
        return found

    def verdict(self, account: Account) -> str:
        corrected = sum(bool(self.corrected_balances(each.statement)) for each in account.statements)
        return account.verdict(self.accepted, corrected)

    def accept(self, ids: Sequence[str], who: str | None = None) -> None:
        gaps = {gap.id: (step, gap) for step, own in self._by_step.items() for each in own for gap in each.gaps}
        for name in ids:
            if name not in gaps:
                raise NoevaError(f"no gap has the id `{name}`; see `noeva statements`")
        triage = Triage(self._pipeline, who)
        for name in set(ids) - self.accepted:
            step, gap = gaps[name]
            letters = triage.letters.open_questions().filter(pl.col(KEY) == gap.question.key)
            if letters.height:
                triage.answer(dict.fromkeys(letters["id"], ACCEPT))
                continue
            origin = inquiry_origin(self._keys[step])
            letter = f"{digest(self._pipeline.name, self._keys[step], origin)}-{digest(gap.question.key)}"
            triage.answer_unasked(gap.question, ACCEPT, {"letter": letter, "step": step, "origin": origin})
