"""Proves statements from their movements, and says why one does not add up.

It works on a frame with the columns named here, whatever the fields are called.
"""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

import polars as pl

from noeva_dagster.model.records import FILE, LINE, ORIGIN, ROW, Record

ACCOUNT, STATEMENT, CURRENCY, OPENING, CLOSING = "account", "statement", "currency", "opening", "closing"
AMOUNT, DATE, BALANCE, IS_BOOKED = "amount", "date", "balance", "is_booked"
MONEY = (AMOUNT, OPENING, CLOSING, BALANCE)
NUMBER = "number"  # of the statement, among these rows
_SHOWN = 3  # lines that may be at fault
_KEPT = 100  # balances of a statement's last day


def numbered(rows: pl.DataFrame) -> pl.DataFrame:
    """Without balances to be in one currency with, each currency has a running balance of its own."""
    keys = [pl.col(each) for each in (ORIGIN, ACCOUNT, STATEMENT, OPENING, CLOSING) if rows[each].count()]
    keys += [pl.when(pl.col(OPENING).is_null()).then(CURRENCY)] if rows[CURRENCY].count() else []
    # A statement's rows mostly stand together, so only the first of each run is compared with the others.
    changes = rows.lazy().select(pl.any_horizontal(key.ne_missing(key.shift()) for key in keys)).collect()
    starts = changes.to_series().arg_true()
    numbers = rows[starts].with_row_index(NUMBER).select(pl.col(NUMBER).first().over(keys)).to_series()
    return rows.with_columns(numbers.clear(rows.height).scatter(starts, numbers).forward_fill())


def summed(rows: pl.DataFrame) -> pl.DataFrame:
    """A row for each statement."""
    booked, has_currency = pl.col(IS_BOOKED), rows[CURRENCY].count() > 0
    movements = rows.lazy().with_row_index("first")
    if not rows[IS_BOOKED].all():
        movements = movements.with_columns(pl.when(booked).then(pl.col(AMOUNT, DATE, CURRENCY)).name.keep())
    totals = movements.group_by(NUMBER).agg(
        pl.min("first", ROW, LINE),
        last_row=pl.max(ROW),
        total=pl.sum(AMOUNT),
        lacking=booked.sum() - pl.col(AMOUNT).count(),
        first_day=pl.min(DATE),
        last_day=pl.max(DATE),
        **({"currencies": pl.col(CURRENCY).drop_nulls().unique().sort()} if has_currency else {}),
    )
    found = (
        (totals if has_currency else totals.with_columns(currencies=pl.lit([], pl.List(pl.String))))
        .sort(NUMBER)
        .collect()
    )
    return found.hstack(rows.select(ORIGIN, FILE, ACCOUNT, STATEMENT, OPENING, CLOSING)[found["first"]])


class Running(NamedTuple):
    """What a statement's running balance shows."""

    opening: Decimal
    closing: Decimal
    balances: int
    breaks: int
    line: int | None  # of the first break
    expected: Decimal | None
    found: Decimal | None
    is_newest_first: bool


def running_balances(rows: pl.DataFrame) -> dict[int, Running]:
    """In the direction in which each has fewer breaks. Some banks give a balance only for each day's last row."""
    booked = (
        rows.lazy().filter(IS_BOOKED).sort(NUMBER, ROW, maintain_order=True).with_columns(pl.col(AMOUNT).fill_null(0))
    )
    found: dict[int, Running] = {}
    for is_newest_first in (False, True):
        ordered = booked.reverse() if is_newest_first else booked
        # While the balance holds, each row implies the same opening one.
        implied = pl.col(BALANCE) - pl.col(AMOUNT).cum_sum().over(NUMBER)
        steps = ordered.with_columns(implied=implied, total=pl.sum(AMOUNT).over(NUMBER)).drop_nulls(BALANCE)
        steps = steps.with_columns(jump=pl.col("implied").diff().over(NUMBER).fill_null(0))
        breaks = pl.col("jump") != 0
        statements = steps.group_by(NUMBER).agg(
            opening=pl.first("implied"),
            closing=pl.last("implied") + pl.first("total"),
            balances=pl.len(),
            breaks=breaks.sum(),
            line=pl.col(LINE).filter(breaks).first(),
            expected=(pl.col(BALANCE) - pl.col("jump")).filter(breaks).first(),
            found=pl.col(BALANCE).filter(breaks).first(),
            forwards=(pl.first(DATE) < pl.last(DATE)).fill_null(False),
        )
        for number, *values, forwards in statements.collect().iter_rows():
            own = Running(*values, is_newest_first)  # type: ignore[call-arg]
            if number not in found or own.breaks - forwards / 2 < found[number].breaks:
                found[number] = own
    return found


def balances_of(statement: Record, running: Running | None) -> tuple[Decimal | None, Decimal | None]:
    """Its opening and its closing balance. One that is not stated follows from the others."""
    opening, closing = statement[OPENING], statement[CLOSING]
    if running:
        return running.opening if opening is None else opening, running.closing if closing is None else closing
    if opening is None and closing is not None:
        return closing - statement["total"], closing
    if closing is None and opening is not None:
        return opening, opening + statement["total"]
    return opening, closing


def proves_itself(statement: Record, running: Running | None) -> bool:
    """That takes two balances. With one, only the statement before it can."""
    stated = sum(statement[name] is not None for name in (OPENING, CLOSING))
    on_rows = running.balances if running else 0
    return stated == 2 or on_rows > 1 or (on_rows == 1 and statement[OPENING] is not None)


class Verdict(NamedTuple):
    cause: str
    found: str
    difference: Decimal | None = None
    line: int | None = None


def flaw_of(statement: Record, running: Running | None) -> Verdict | None:
    opening, closing, total = statement[OPENING], statement[CLOSING], statement["total"]
    has_both = opening is not None and closing is not None
    flaws = []
    if running and running.breaks and running.found is not None and running.expected is not None:
        difference = running.found - running.expected
        found = f"on line {running.line} the balance is {running.found}, where the rows give {running.expected}"
        flaws.append(
            Verdict("the running balance breaks", f"{found}: a difference of {difference}", difference, running.line)
        )
    elif has_both and (difference := closing - opening - total):
        found = f"{opening} and movements of {total} give {opening + total}, but it closes with {closing}"
        flaws.append(Verdict("the statement does not add up", f"{found}: a difference of {difference}", difference))
    elif running and (
        ends := [(a, b) for a, b in ((opening, running.opening), (closing, running.closing)) if a not in (None, b)]
    ):
        stated, implied = ends[0]
        found = f"it states {stated}, where the running balance gives {implied}: a difference of {stated - implied}"
        flaws.append(Verdict("the running balance does not meet the statement's", found))
    if (has_both or running) and len(statement["currencies"]) > 1:
        flaws.append(Verdict("the statement is in several currencies", ", ".join(statement["currencies"])))
    if (has_both or running) and statement["lacking"]:
        flaws.append(Verdict("a movement has no amount", f"{statement['lacking']} of its rows"))
    if not flaws:
        return None
    return flaws[0]._replace(
        cause=", and ".join(each.cause for each in flaws), found="; ".join(each.found for each in flaws)
    )


def explanations(
    difference: Decimal, rows: pl.DataFrame, refused: Sequence[tuple[str, int | None]]
) -> dict[str, list[int | None]]:
    """Each with the lines that it is about. `rows` are the statement's, and `refused` has the step and line of each of
    its rows that did not get here."""
    found, lines = {}, [line for _, line in refused]
    if len(refused) == 1:
        ((step, line),) = refused
        where = f" on line {line}" if line else ""
        found[f"The row{where}, which `{step}` refused, must have the amount {difference}"] = lines
    elif refused:
        found[f"{len(refused):,} of its rows were refused, on {_lines(lines)}"] = lines
    booked = rows.filter(IS_BOOKED)
    if turned := booked.filter(pl.col(AMOUNT) + pl.col(AMOUNT) == -difference)[LINE].to_list():
        found[f"It would add up with the sign turned on {_lines(turned, ' or ')}"] = turned
    if twice := booked.filter(pl.col(AMOUNT) == -difference).filter(pl.col(DATE).is_duplicated())[LINE].to_list():
        found[f"It would add up if the row on {_lines(twice)} were not there twice"] = twice
    return {sentence: lines[:_SHOWN] for sentence, lines in found.items()}


def _lines(lines: Sequence[int | None], between: str = " and ") -> str:
    return between.join(f"line {line}" for line in lines[:_SHOWN]) + " and others" * (len(lines) > _SHOWN)


def last_balances(rows: pl.DataFrame, statements: pl.DataFrame) -> dict[int, list[Decimal | None]]:
    """For each statement, what its last day's rows add up to from each of them on, in either order of the file."""
    days = statements.lazy().select(NUMBER, date="last_day")
    near = rows.lazy().filter(IS_BOOKED, pl.col(DATE).is_in(statements["last_day"].unique().implode()))
    last = near.select(NUMBER, ROW, DATE, AMOUNT).join(days, on=[NUMBER, DATE], how="semi").sort(ROW)
    amounts = pl.col(AMOUNT)
    sums = last.group_by(NUMBER).agg(amounts.head(_KEPT).cum_sum(), rest=amounts.tail(_KEPT).reverse().cum_sum())
    return {number: [*first, *rest] for number, first, rest in sums.collect().iter_rows()}


def day_totals(rows: pl.DataFrame) -> dict[int, list[Decimal]]:
    """For each statement, what its rows add up to by the end of each day."""
    days = rows.lazy().filter(IS_BOOKED).group_by(NUMBER, DATE).agg(pl.sum(AMOUNT)).sort(NUMBER, DATE)
    return dict(days.group_by(NUMBER).agg(pl.col(AMOUNT).cum_sum()).collect().iter_rows())
