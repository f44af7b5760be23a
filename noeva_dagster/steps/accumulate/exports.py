"""Turns rows into the exports that are lined up. Only rows that another export may have too become Python's objects."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta
from decimal import Decimal

import polars as pl

from noeva_dagster.model.records import FILE, KEY, LINE, ORIGIN, ROW, Record, fields_of, file_id_of, file_origin
from noeva_dagster.state.gaps import NEAR
from noeva_dagster.state.statements import Statement, sole_currencies, statement_id
from noeva_dagster.steps.accumulate.columns import AT, as_comparable
from noeva_dagster.steps.accumulate.fields import BookFields
from noeva_dagster.steps.accumulate.files import BookFile
from noeva_dagster.steps.accumulate.lining.account import clusters
from noeva_dagster.steps.accumulate.lining.exports import Export, Movement
from noeva_dagster.steps.parse.layouts import LAYOUT
from noeva_dagster.steps.parse.library import builtin_texts
from noeva_dagster.steps.reconcile import proof
from noeva_dagster.steps.reconcile.columns import for_proof, is_exact
from noeva_dagster.steps.reconcile.proof import ACCOUNT, AMOUNT, BALANCE, CLOSING, MONEY, NUMBER, OPENING

ID = "id"
_DAY = "day"
_EPOCH = date(1970, 1, 1)


class Exports:
    """The exports in `rows`, which are those of all files with their positions and keys."""

    def __init__(
        self, rows: pl.DataFrame, fields: BookFields, files: Mapping[str, BookFile], statements: Sequence[Statement]
    ) -> None:
        self._rows = rows
        self._fields = fields
        self._files = files
        with_period = (statement for statement in statements if statement.opening_day or statement.closing_day)
        self._with_period = {statement.id: statement for statement in with_period}
        self._versions = _versions(files)
        self._table = proof.numbered(self._for_proof())
        self._running = proof.running_balances(self._table) if self._table[BALANCE].count() else {}
        self._without_account = _origins_without_account(rows, fields)
        self.of_number: dict[int, Export] = {}
        self.by_account: dict[tuple[str, str], list[Export]] = defaultdict(list)
        self._add_exports()

    def _for_proof(self) -> pl.DataFrame:
        rows = self._rows
        fields = self._fields
        assert fields.date
        named = dict(fields.proof)
        for name, field in fields.proof.items():
            if name in MONEY and field in rows.columns and not is_exact(rows[field]):
                named[name] = ""  # an amount that is still text proves nothing
        table = for_proof(rows if fields.is_proved else rows.drop(LAYOUT, strict=False), named)
        ids = rows[ID].cast(pl.String).str.strip_chars().replace("", None) if self._has_ids else pl.lit(None, pl.String)
        return table.with_columns(rows[AT], ids.alias(ID), days_of(rows, fields).alias(_DAY), is_booked=True)

    @property
    def _has_ids(self) -> bool:
        return ID in self._rows.columns and not self._rows.schema[ID].is_nested()

    def _add_exports(self) -> None:
        spans = self._table.group_by(NUMBER).agg(
            first_day=pl.min(_DAY), last_day=pl.max(_DAY), has_ids=pl.col(ID).is_not_null().any()
        )
        statements = (
            proof.summed(self._table).drop("first_day", "last_day").join(spans, on=NUMBER, maintain_order="left")
        )
        statements = statements.with_columns(
            pl.col(ACCOUNT).fill_null(""), pl.col("currencies").list.first().fill_null("")
        )
        currencies = sole_currencies(statements.select(ACCOUNT, "currencies").unique().iter_rows())
        without_proof: dict[tuple[str, tuple[str, str]], Export] = {}
        for statement in statements.iter_rows(named=True):
            account = statement[ACCOUNT], statement["currencies"] or currencies.get(statement[ACCOUNT], "")
            export = self._export(statement)
            # Rows of one file are never each other's copies, unless their balances say so.
            whole = export if export.adds_up else without_proof.setdefault((export.origin, account), export)
            if whole is export:
                self.by_account[account].append(export)
            else:
                whole.first_day = min(whole.first_day, export.first_day)
                whole.last_day = max(whole.last_day, export.last_day)
                whole.closing = export.closing
                whole.has_ids |= export.has_ids
            self.of_number[statement[NUMBER]] = whole

    def _export(self, statement: Record) -> Export:
        origin = file_origin(statement[ORIGIN])
        file = self._files[origin]
        export = Export(
            origin=statement[ORIGIN],
            file=statement[FILE],
            arrival=file.arrival,
            order=statement["first"],
            first_day=statement["first_day"],
            last_day=statement["last_day"],
            opening=statement[OPENING],
            closing=statement[CLOSING],
            is_whole=file.is_whole,
            has_ids=statement["has_ids"],
            version=self._versions.get(origin),
            may_be_any_account=statement[ORIGIN] in self._without_account,
        )
        balances = self._proving_balances(statement)
        if balances is None:
            return export
        export.adds_up = True
        export.opening, export.closing = balances
        if self._with_period:
            known = self._with_period.get(statement_id(export.origin, statement[ACCOUNT], *balances))
            if known and known.opening_day:
                export.opening_day = day_as_number(known.opening_day)
            if known and known.closing_day:
                export.closing_day = day_as_number(known.closing_day)
        return export

    def _proving_balances(self, statement: Record) -> tuple[Decimal, Decimal] | None:
        """Returns the opening and closing balance if the rows lead from one to the other, and that is evidence."""
        running = self._running.get(statement[NUMBER])
        has_days = self._fields.is_proved or self._rows.schema[self._fields.date or ""] == pl.Date
        if not has_days or statement["lacking"] or (running and running.breaks):
            return None
        opening, closing = proof.balances_of(statement, running)
        if opening is None or closing is None or opening + statement["total"] != closing:
            return None
        # One balance is evidence only where `reconcile` holds it against the next.
        if self._fields.is_proved or proof.proves_itself(statement, running):
            return opening, closing
        return None

    def overlapping(self) -> list[tuple[str, list[Export]]]:
        """Lists each account's groups of exports that may share a movement, and gives them their movements."""
        groups = [
            (account, cluster)
            for (account, _), exports in self.by_account.items()
            for cluster in clusters(exports)
            if len(cluster) > 1
        ]
        alone = {export: days for _, cluster in groups for export, days in _days_alone(cluster)}
        numbers = [number for number, export in self.of_number.items() if export in alone]
        if not numbers:
            return []
        days_alone = [alone[self.of_number[number]] for number in numbers]
        bounds = pl.DataFrame(
            {NUMBER: numbers, "start": [days.start for days in days_alone], "stop": [days.stop for days in days_alone]},
            {NUMBER: pl.UInt32, "start": pl.Int64, "stop": pl.Int64},
        )
        table = self._table.join(bounds, on=NUMBER, maintain_order="left")
        self._add_movements(table.filter(~pl.col(_DAY).is_between("start", "stop", closed="left")))
        return groups

    def _add_movements(self, table: pl.DataFrame) -> None:
        for number, movements in self._movements(table).items():
            running = self._running.get(number)
            if running and running.balances > 1:
                is_newest_first = running.is_newest_first
            else:
                is_newest_first = movements[0].day > movements[-1].day
            if is_newest_first:
                movements.reverse()
            self.of_number[number].movements += movements

    def sharing_ids(self, entries: pl.Series, is_in_book: pl.Series) -> list[tuple[str, list[Movement]]]:
        """Lists each account's groups of rows that have one id and are different entries, not all proved."""
        if not self._has_ids or len(self.of_number) < 2 or all(export.adds_up for export in self.of_number.values()):
            return []
        table = self._table.with_columns(
            _account=self.accounts(), _entry=entries, _is_in_book=is_in_book, _is_proved=self.is_in_a_statement()
        ).drop_nulls(ID)
        counts = pl.col(ID).cast(pl.Int64, strict=False)
        is_numbered = (counts.count() == pl.len()) & (counts.max() <= pl.len())
        table = table.filter(~is_numbered.over(NUMBER), pl.struct(ORIGIN, "_account", ID).is_unique(), "_is_in_book")
        table = table.unique(["_entry", ID], keep="first", maintain_order=True)
        table = table.filter(pl.struct("_account", ID).is_duplicated())
        table = table.filter(~pl.col("_is_proved").all().over("_account", ID))
        if table.is_empty():
            return []
        by_position = {
            movement.position: movement for movements in self._movements(table).values() for movement in movements
        }
        groups = table.group_by("_account", ID, maintain_order=True).agg(pl.first(ACCOUNT), AT)
        return [
            (account or "", [by_position[position] for position in positions])
            for account, positions in groups.select(ACCOUNT, AT).iter_rows()
        ]

    def _movements(self, table: pl.DataFrame) -> dict[int, list[Movement]]:
        """Makes the movements of these rows, by the number of their statement."""
        table = table.sort(NUMBER, ROW, maintain_order=True)
        rows = self._rows[table[AT]]
        is_by_amount = self._fields.has_holds and not table[AMOUNT].has_nulls()
        values = table.select(
            NUMBER,
            AT,
            pl.coalesce(LINE, ROW),
            _DAY,
            pl.col(AMOUNT).fill_null(0),
            (table[AMOUNT] if is_by_amount else rows[KEY]).alias("likeness"),
            self._wordings(rows).alias("wording"),
            ID,
            BALANCE,
        )
        of_number: dict[int, list[Movement]] = defaultdict(list)
        for number, *facts in values.iter_rows():
            of_number[number].append(Movement(self.of_number[number], *facts))
        return of_number

    def _wordings(self, rows: pl.DataFrame) -> pl.Series:
        """Gives a value that is the same for rows with the same texts, whatever their dates and ids."""
        names = wording_fields(rows, self._fields)
        return pl.DataFrame([as_comparable(rows[name]) for name in names]).hash_rows() if names else rows[KEY]

    def accounts(self) -> pl.Series:
        """Gives for each row the number of the account that it was lined up in."""
        numbers = {export: number for number, exports in enumerate(self.by_account.values()) for export in exports}
        accounts = {number: numbers[export] for number, export in self.of_number.items()}
        return self._table[NUMBER].replace_strict(accounts, return_dtype=pl.UInt32)

    def is_in_a_statement(self) -> pl.Series:
        """Says of each row whether its export adds up."""
        return self._table[NUMBER].is_in([number for number, export in self.of_number.items() if export.adds_up])

    def total_between(self, exports: Sequence[Export], days: range, counted: pl.Series) -> Decimal:
        """Adds up the amounts of those rows of these exports that lie on these days and are `counted`."""
        wanted = set(exports)
        numbers = [number for number, export in self.of_number.items() if export in wanted]
        is_in_time = pl.col(_DAY).is_between(days.start, days.stop, closed="left")
        return Decimal(self._table.filter(counted, pl.col(NUMBER).is_in(numbers), is_in_time)[AMOUNT].sum())


def _origins_without_account(rows: pl.DataFrame, fields: BookFields) -> set[str]:
    """Finds the files that name no account, and whose built-in layout reads all accounts of its bank alike."""
    account = fields.proof[ACCOUNT]
    if LAYOUT not in rows.columns or account not in rows.columns:
        return set()
    unnamed = rows.filter(pl.col(account).is_null()).select(ORIGIN, LAYOUT).unique()
    builtin = {layout.name for layout in builtin_texts()}
    return {origin for origin, layout in unnamed.iter_rows() if layout in builtin}


def _versions(files: Mapping[str, BookFile]) -> dict[str, int]:
    """Gives by origin the number of each file among those that came under one name, if there are several."""
    by_file_id: dict[str, list[str]] = defaultdict(list)
    for origin in files:
        by_file_id[file_id_of(origin)].append(origin)
    several = [origins for origins in by_file_id.values() if len(origins) > 1]
    return {origin: number for origins in several for number, origin in enumerate(origins, 1)}


def wording_fields(rows: pl.DataFrame, fields: BookFields) -> list[str]:
    others = {*fields.of_files, *fields.proof.values(), ID, "status"}
    return [name for name in fields_of(rows) if rows.schema[name] == pl.String and name not in others]


def days_of(rows: pl.DataFrame, fields: BookFields) -> pl.Series:
    """Gives each row's day as a number. Where a time helps to tell rows apart, each moment counts as a day."""
    moments = rows[fields.date or ""]
    return (moments.cast(pl.Date) if fields.is_proved else moments).to_physical().cast(pl.Int64)


def day_as_number(day: str) -> int:
    return (date.fromisoformat(day) - _EPOCH).days


def day_as_text(day: int) -> str:
    return (_EPOCH + timedelta(day)).isoformat()


def _days_alone(cluster: Sequence[Export]) -> Iterator[tuple[Export, range]]:
    """Yields each export with the days that no other comes near. `cluster` is in the order of first days."""
    if any(export.adds_up for export in cluster):
        yield from ((export, range(0)) for export in cluster)
        return
    reached = cluster[0].first_day - NEAR - 1
    for export, following in zip(cluster, [*cluster[1:], None], strict=True):
        stop = following.first_day - NEAR if following else export.last_day + 1
        yield export, range(reached + NEAR + 1, stop)
        reached = max(reached, export.last_day)
