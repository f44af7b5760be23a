"""Proves statements from their movements, and says why one does not add up.

It works on a frame with the columns named here, whatever the fields are called.
"""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

import polars as pl

from noeva_dagster.model.records import FILE, LINE, ORIGIN, ROW, Record

ACCOUNT = "account"
STATEMENT = "statement"
CURRENCY = "currency"
OPENING = "opening"
CLOSING = "closing"
AMOUNT = "amount"
DATE = "date"
BALANCE = "balance"
IS_BOOKED = "is_booked"
MONEY = (AMOUNT, OPENING, CLOSING, BALANCE)
NUMBER = "number"  # of the statement, among these rows
_SHOWN = 3  # lines that may be at fault
_MOST_LAST_BALANCES = 100  # balances of a statement's last day


def numbered(rows: pl.DataFrame) -> pl.DataFrame:
    """Gives each row the NUMBER of its statement."""
    keys = [pl.col(name) for name in (ORIGIN, ACCOUNT, STATEMENT, OPENING, CLOSING) if rows[name].count()]
    if rows[CURRENCY].count():
        # Without balances to be in one currency with, each currency has a running balance of its own.
        keys.append(pl.when(pl.col(OPENING).is_null()).then(CURRENCY))
    # A statement's rows mostly stand together, so only the first of each run is compared with the others.
    changes = rows.lazy().select(pl.any_horizontal(key.ne_missing(key.shift()) for key in keys)).collect()
    starts = changes.to_series().arg_true()
    numbers = rows[starts].with_row_index(NUMBER).select(pl.col(NUMBER).first().over(keys)).to_series()
    return rows.with_columns(numbers.clear(rows.height).scatter(starts, numbers).forward_fill())


def summed(rows: pl.DataFrame) -> pl.DataFrame:
    """Returns a row for each statement, with its total, its days and its currencies."""
    booked = pl.col(IS_BOOKED)
    movements = rows.lazy().with_row_index("first")
    if not rows[IS_BOOKED].all():
        movements = movements.with_columns(pl.when(booked).then(pl.col(AMOUNT, DATE, CURRENCY)).name.keep())
    figures = {
        "last_row": pl.max(ROW),
        "total": pl.sum(AMOUNT),
        "lacking": booked.sum() - pl.col(AMOUNT).count(),
        "first_day": pl.min(DATE),
        "last_day": pl.max(DATE),
    }
    has_currency = rows[CURRENCY].count() > 0
    if has_currency:
        figures["currencies"] = pl.col(CURRENCY).drop_nulls().unique().sort()
    totals = movements.group_by(NUMBER).agg(pl.min("first", ROW, LINE), **figures)
    if not has_currency:
        totals = totals.with_columns(currencies=pl.lit([], pl.List(pl.String)))
    found = totals.sort(NUMBER).collect()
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
    """Follows each statement's balance in the direction with fewer breaks. Not every row need have one."""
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
        for number, *values, days_go_forwards in statements.collect().iter_rows():
            running = Running(*values, is_newest_first)  # type: ignore[call-arg]
            other = found.get(number)
            if other is None or running.breaks < other.breaks or (running.breaks == other.breaks and days_go_forwards):
                found[number] = running
    return found


def balances_of(statement: Record, running: Running | None) -> tuple[Decimal | None, Decimal | None]:
    """Returns the statement's opening and closing balance. One that is not stated follows from the others."""
    opening = statement[OPENING]
    closing = statement[CLOSING]
    if running:
        opening = running.opening if opening is None else opening
        closing = running.closing if closing is None else closing
        return opening, closing
    if opening is None and closing is not None:
        return closing - statement["total"], closing
    if closing is None and opening is not None:
        return opening, opening + statement["total"]
    return opening, closing


def proves_itself(statement: Record, running: Running | None) -> bool:
    """Says whether the statement has two balances. With one, only the statement before it can prove it."""
    stated = sum(statement[name] is not None for name in (OPENING, CLOSING))
    on_rows = running.balances if running else 0
    return stated == 2 or on_rows > 1 or (on_rows == 1 and statement[OPENING] is not None)


class Verdict(NamedTuple):
    cause: str
    found: str
    difference: Decimal | None = None
    line: int | None = None


def flaw_of(statement: Record, running: Running | None) -> Verdict | None:
    """Says all that is wrong with a statement. Gives None if nothing is, or if it has no balances to show it."""
    has_both = statement[OPENING] is not None and statement[CLOSING] is not None
    if not (has_both or running):
        return None
    flaws = []
    of_balances = _running_break(running) or _wrong_sum(statement) or _missed_end(statement, running)
    if of_balances:
        flaws.append(of_balances)
    if len(statement["currencies"]) > 1:
        flaws.append(Verdict("the statement is in several currencies", ", ".join(statement["currencies"])))
    if statement["lacking"]:
        flaws.append(Verdict("a movement has no amount", f"{statement['lacking']} of its rows"))
    if not flaws:
        return None
    cause = ", and ".join(flaw.cause for flaw in flaws)
    found = "; ".join(flaw.found for flaw in flaws)
    return flaws[0]._replace(cause=cause, found=found)


def _running_break(running: Running | None) -> Verdict | None:
    if running is None or not running.breaks or running.found is None or running.expected is None:
        return None
    difference = running.found - running.expected
    found = f"on line {running.line} the balance is {running.found}, where the rows give {running.expected}"
    return Verdict("the running balance breaks", f"{found}: a difference of {difference}", difference, running.line)


def _wrong_sum(statement: Record) -> Verdict | None:
    opening = statement[OPENING]
    closing = statement[CLOSING]
    total = statement["total"]
    if opening is None or closing is None:
        return None
    difference = closing - opening - total
    if not difference:
        return None
    found = f"{opening} and movements of {total} give {opening + total}, but it closes with {closing}"
    return Verdict("the statement does not add up", f"{found}: a difference of {difference}", difference)


def _missed_end(statement: Record, running: Running | None) -> Verdict | None:
    if running is None:
        return None
    for stated, implied in ((statement[OPENING], running.opening), (statement[CLOSING], running.closing)):
        if stated is not None and stated != implied:
            found = f"it states {stated}, where the running balance gives {implied}: a difference of {stated - implied}"
            return Verdict("the running balance does not meet the statement's", found)
    return None


def explanations(
    difference: Decimal, rows: pl.DataFrame, refused: Sequence[tuple[str, int | None]], is_amount_set: bool = False
) -> dict[str, list[int | None]]:
    """Gives sentences that may explain the difference, each with the lines that it is about.

    `rows` are the statement's, and `refused` has the step and line of each of its rows that did not get here.
    `is_amount_set` says that a formula changes the amount, so that a fix may have to give another.
    """
    found = {}
    lines = [line for _, line in refused]
    if len(refused) == 1:
        step, line = refused[0]
        where = f" on line {line}" if line else ""
        when = " once `set` is worked out" if is_amount_set else ""
        found[f"The row{where}, which `{step}` refused, must have the amount {difference}{when}"] = lines
    elif refused:
        found[f"{len(refused):,} of its rows were refused, on {_lines(lines)}"] = lines
    booked = rows.filter(IS_BOOKED)
    turned = booked.filter(pl.col(AMOUNT) + pl.col(AMOUNT) == -difference)[LINE].to_list()
    if turned:
        found[f"It would add up with the sign turned on {_lines(turned, ' or ')}"] = turned
    twice = booked.filter(pl.col(AMOUNT) == -difference).filter(pl.col(DATE).is_duplicated())[LINE].to_list()
    if twice:
        found[f"It would add up if the row on {_lines(twice)} were not there twice"] = twice
    return {sentence: lines[:_SHOWN] for sentence, lines in found.items()}


def _lines(lines: Sequence[int | None], between: str = " and ") -> str:
    shown = between.join(f"line {line}" for line in lines[:_SHOWN])
    return f"{shown} and others" if len(lines) > _SHOWN else shown


def last_balances(rows: pl.DataFrame, statements: pl.DataFrame) -> dict[int, list[Decimal | None]]:
    """Gives for each statement what its last day's rows add up to from each of them on, in either order."""
    days = statements.lazy().select(NUMBER, date="last_day")
    near = rows.lazy().filter(IS_BOOKED, pl.col(DATE).is_in(statements["last_day"].unique().implode()))
    last = near.select(NUMBER, ROW, DATE, AMOUNT).join(days, on=[NUMBER, DATE], how="semi").sort(ROW)
    amounts = pl.col(AMOUNT)
    sums = last.group_by(NUMBER).agg(
        amounts.head(_MOST_LAST_BALANCES).cum_sum(), rest=amounts.tail(_MOST_LAST_BALANCES).reverse().cum_sum()
    )
    return {number: [*first, *rest] for number, first, rest in sums.collect().iter_rows()}


def day_totals(rows: pl.DataFrame) -> dict[int, list[Decimal]]:
    """Gives for each statement what its rows add up to by the end of each day."""
    days = rows.lazy().filter(IS_BOOKED).group_by(NUMBER, DATE).agg(pl.sum(AMOUNT)).sort(NUMBER, DATE)
    return dict(days.group_by(NUMBER).agg(pl.col(AMOUNT).cum_sum()).collect().iter_rows())
