"""The book of rows that have a date, made by lining up each account's exports."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from noeva_dagster.model.questions import Question
from noeva_dagster.model.records import KEY, ORIGIN, ROW, WHY, digest
from noeva_dagster.state.gaps import Gap
from noeva_dagster.state.statements import Statement, statement_id
from noeva_dagster.steps.accumulate.columns import AT, ENTRY, STANDS, place_of, with_values
from noeva_dagster.steps.accumulate.exports import Exports, day_as_number, day_as_text
from noeva_dagster.steps.accumulate.fields import BookFields
from noeva_dagster.steps.accumulate.files import BookFile
from noeva_dagster.steps.accumulate.lining import doubts
from noeva_dagster.steps.accumulate.lining.account import line_up
from noeva_dagster.steps.accumulate.lining.breaks import breaks
from noeva_dagster.steps.accumulate.lining.by_balance import SetAside
from noeva_dagster.steps.accumulate.lining.exports import Ask, Export
from noeva_dagster.steps.accumulate.lining.repeated_ids import RepeatedIds
from noeva_dagster.steps.accumulate.lining.stretch import Stretch
from noeva_dagster.steps.reconcile.accounts import DISPUTED, IGNORED, REPLACED
from noeva_dagster.steps.reconcile.proof import ACCOUNT

_STATES = {None: DISPUTED, doubts.IGNORE: IGNORED, doubts.REPLACE: REPLACED}


@dataclass(frozen=True)
class _PlacedBreak:
    position: int  # of the first row after it
    statement_ids: list[str]  # of the two statements that it lies between


class LinedBook:
    """Lines up the exports of each account.

    `rows` has each row's entry. The rest is what was learnt of the statements on the way.
    """

    def __init__(
        self,
        rows: pl.DataFrame,
        fields: BookFields,
        files: Mapping[str, BookFile],
        statements: Sequence[Statement],
        ask: Ask,
    ) -> None:
        self._fields = fields
        self._ask_anyone = ask
        self._account = ""  # that is being lined up
        self._exports = Exports(rows, fields, files, statements)
        self._stretch_of: dict[str, Stretch] = {}  # by a statement's id
        self._set_aside: dict[str, SetAside] = {}  # likewise
        self.kept_by_answer: Counter[str] = Counter()  # by account, the rows that stay against a statement
        self._breaks: list[_PlacedBreak] = []
        self.in_doubt: set[str] = set()  # accounts
        self.disputed: set[int] = set()  # the positions of the rows of statements that contradict each other
        entries: dict[int, object] = {}
        left_out: dict[int, object] = {}
        for account, cluster in self._exports.overlapping():
            self._account = account
            result = line_up(cluster, self._ask)
            left_out |= result.left_out
            self.kept_by_answer[account] += result.kept_by_answer
            for entry in result.entries:
                if len(entry.movements) > 1:
                    entries |= dict.fromkeys((movement.position for movement in entry.movements), entry.first.position)
            self._note(result.stretches, result.set_aside)
        rows = rows.with_columns(pl.col(AT).alias(ENTRY), pl.lit(None, pl.String).alias(WHY))
        rows = with_values(with_values(rows, ENTRY, entries), WHY, left_out)
        if fields.is_proved:
            rows = self._with_repeated_ids_settled(rows)
        rows = rows.with_columns(((pl.col(AT) == pl.col(ENTRY)) & pl.col(WHY).is_null()).alias(STANDS))
        self.rows = self._across_accounts(rows)

    def _with_repeated_ids_settled(self, rows: pl.DataFrame) -> pl.DataFrame:
        repeated = RepeatedIds(self._ask)
        for account, sharing in self._exports.sharing_ids(rows[ENTRY], rows[WHY].is_null()):
            self._account = account
            repeated.add(sharing)
        if not repeated.asked:
            return rows
        self.disputed |= repeated.asked
        entry_of = rows[ENTRY]
        left_out = {entry_of[position]: why for position, why in repeated.left_out.items()}
        if left_out:
            rows = rows.with_columns(pl.col(ENTRY).replace_strict(left_out, default=pl.col(WHY)).alias(WHY))
        for position, other in repeated.merged.items():
            first, second = sorted((rows[ENTRY][position], rows[ENTRY][other]))
            rows = rows.with_columns(pl.col(ENTRY).replace(second, first))
        return rows

    def _ask(self, question: Question, position: int) -> str | None:
        choice = self._ask_anyone(question, position)
        if choice is None and question.code != doubts.CONTRADICTION:
            self.in_doubt.add(self._account)
        return choice

    def _note(self, stretches: Sequence[Stretch], set_aside: Sequence[SetAside]) -> None:
        if self._fields.is_proved:
            self._stretch_of |= {self._id(export): stretch for stretch in stretches for export in stretch.exports}
            for found in breaks(stretches):
                statement_ids = [self._id(found.before), self._id(found.after)]
                self._breaks.append(_PlacedBreak(found.after.movements[0].position, statement_ids))
        for loser in set_aside:
            self._set_aside[self._id(loser.export)] = loser
            self.disputed.update(
                movement.position for movement in (*loser.export.movements, *loser.because_of.movements)
            )

    def _id(self, export: Export) -> str:
        assert export.opening is not None
        assert export.closing is not None
        return statement_id(export.origin, self._account, export.opening, export.closing)

    def _across_accounts(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Asks about like rows in different accounts, and joins them unless they are said to be two.

        A file that names no account may be of the same one as a file that does, or as one in another layout.
        """
        field = self._fields.proof[ACCOUNT]
        unnamed = rows[field].is_null() if field in rows.columns else pl.repeat(True, rows.height, eager=True)
        if len(self._exports.by_account) < 2 or not unnamed.any():
            return rows
        standing = rows.with_columns(_account=self._exports.accounts(), _unnamed=unnamed).filter(STANDS)
        standing = standing.filter(pl.col("_unnamed").any().over(KEY), pl.col("_account").n_unique().over(KEY) > 1)
        standing = standing.with_columns(_twin=pl.int_range(pl.len()).over(KEY, "_account"))
        entries: dict[int, object] = {}
        for first, *others in (same.to_dicts() for same in standing.partition_by(KEY, "_twin")):
            for other in others:
                question = Question(
                    doubts.TWIN,
                    about=digest(other[ORIGIN], str(other[ROW]), other[KEY]),
                    cause="two files have the same row, and nothing tells whether they are of one account",
                    finding=f"{place_of(first)} and {place_of(other)} are alike. Give the files an `{field}`",
                    choices=doubts.CHOICES[doubts.TWIN],
                )
                if self._ask_anyone(question, other[AT]) != doubts.TWO:
                    entries[other[AT]] = first[AT]
        if not entries:
            return rows
        rows = rows.with_columns(pl.col(ENTRY).replace(entries))
        return rows.with_columns(pl.col(STANDS) & (pl.col(AT) == pl.col(ENTRY)))

    def keep_breaks_at(self, matters: pl.Series | None) -> None:
        """Forgets the breaks at rows that do not matter to this run.

        At the rim of what was loaded, a file further off may join the two. Later runs look at the others again.
        """
        if matters is not None:
            self._breaks = [found for found in self._breaks if matters[found.position]]
        self.disputed.update(found.position for found in self._breaks)

    def breaks(self) -> list[list[str]]:
        return [found.statement_ids for found in self._breaks]

    def states(self) -> dict[str, str]:
        """Gives by id the state of each statement that is set aside."""
        return {name: _STATES[set_aside.choice] for name, set_aside in self._set_aside.items()}

    def remainders(self, known: Sequence[Statement]) -> list[Statement]:
        """Lists what is left of the statements that were replaced in part."""
        found: list[Statement] = []
        if not self._set_aside:  # spares working out each statement's id
            return found
        whole = [statement for statement in known if statement.id in self._set_aside]
        while whole:
            statement = whole.pop()
            for part in self._set_aside[statement.id].remainders:
                rest = replace(
                    statement,
                    first_day=day_as_text(part.first_day),
                    last_day=day_as_text(part.last_day),
                    opening=str(part.opening),
                    closing=str(part.closing),
                    last_balances=[],
                    opening_day=None,
                    closing_day=None,
                )
                if rest.id in self._set_aside:
                    whole.append(rest)
                else:
                    found.append(rest)
        return found

    def bridges(self, gap: Gap) -> bool:
        """Says whether the two statements overlap after all, or files without balances have what lies between."""
        before = self._stretch_of.get(gap.before.id)
        after = self._stretch_of.get(gap.after.id)
        if before and before is after:
            return True
        if not all(gap.days):
            return False
        first, last = map(day_as_number, gap.days)
        others = [
            export
            for (account, currency), exports in self._exports.by_account.items()
            if account == gap.after.account and gap.after.currency in ("", currency)
            for export in exports
            if not export.adds_up
        ]
        if not others:
            return False
        is_proved = self._exports.is_in_a_statement()
        in_no_statement = ~self.rows[ENTRY].is_in(self.rows[ENTRY].filter(is_proved).implode())
        total = self._exports.total_between(others, range(first, last + 1), self.rows[STANDS] & in_no_statement)
        return total == gap.amount
