"""Makes a true account, and cuts it into exports as banks do."""

import random
from collections import Counter
from dataclasses import dataclass, field, replace
from decimal import Decimal

USUAL = [("Coffee", "-3.20"), ("Bus", "-2.80"), ("Lunch", "-12.50"), ("Refund", "12.50"), ("Fee", "-1.00")]
BALANCES = ["stated", "running", "closing"]


@dataclass(frozen=True)
class Row:
    day: int
    amount: Decimal
    text: str
    id: str | None = None
    balance: Decimal | None = None
    is_pending: bool = False


@dataclass
class Download:
    balances: str | None  # one of BALANCES
    opening: Decimal
    closing: Decimal
    rows: list[Row]


@dataclass
class History:
    truth: list[Row]  # as they were booked
    is_redated: bool  # some exports give some rows another date
    downloads: list[Download] = field(default_factory=list)  # as they arrive

    def movements(self, rows):
        """What must be the same in the book as in the true account."""
        return Counter(row.amount if self.is_redated else (row.day, row.amount) for row in rows)


def history(seed, balances):
    """`balances` is True, False, or None for some exports with and some without."""
    chance = random.Random(seed)
    made = History(_account(chance), is_redated=balances is True and chance.random() < 0.3)
    truth = made.truth
    opening = Decimal(chance.randrange(100_000)) / 100
    ids = chance.choice(["stable", "numbered anew", "none", "in some"])
    cuts = sorted(chance.sample(range(1, len(truth)), chance.randint(1, 5)))
    ranges = [
        (max(0, start - chance.choice([0, 0, 1, 2, 5, 12])), end)
        for start, end in zip([0, *cuts], [*cuts, len(truth)], strict=True)
    ]
    ranges += [sorted(chance.sample(range(len(truth) + 1), 2)) for _ in range(chance.choice([0, 0, 1, 2]))]
    for number, (start, end) in enumerate(ranges):
        has_balances = chance.random() < 0.5 if balances is None else balances
        kind = chance.choice(BALANCES) if has_balances else None
        if balances is not True:
            start = _start_of_dates(truth, start, end)
        before = opening + sum(row.amount for row in truth[:start])
        booked = [_redated(chance, row) if made.is_redated else row for row in truth[start:end]]
        made.downloads.append(_download(chance, booked, before, kind, ids, number, end < len(truth)))
    if chance.random() < 0.5:
        chance.shuffle(made.downloads)
    return made


def _account(chance):
    """It has twins, and rows that were posted days after their date."""
    truth = []
    day = 5
    for number in range(chance.randint(8, 40)):
        day += chance.choice([0, 0, 1, 1, 2, 5])
        text = f"Payment {number}"
        amount = Decimal(chance.randint(-50_000, 50_000) or 1) / 100
        if chance.random() < 0.4:
            text, usual = chance.choice(USUAL)
            amount = Decimal(usual)
        late = chance.randint(1, 3) if chance.random() < 0.04 else 0
        truth.append(Row(day - late, amount, text, f"B{number:04}"))
    return truth


def _start_of_dates(truth, start, end):
    """An export of a range of dates that has a late posting also has the other rows of that day."""
    while True:
        late = [row.day for at, row in enumerate(truth[:end]) if at >= start and row.day < _latest_day(truth[:at])]
        if not late or _latest_day(truth[:start]) < min(late):
            return start
        start -= 1


def _latest_day(rows):
    return max((row.day for row in rows), default=0)


def _redated(chance, row):
    return replace(row, day=row.day + chance.randint(1, 2)) if chance.random() < 0.05 else row


def _download(chance, booked, opening, kind, ids, number, may_have_hold):
    has_ids = ids != "none" and (ids != "in some" or chance.random() < 0.5)
    is_reworded = chance.random() < 0.4
    rows = list(booked)
    order = chance.choice(["as booked", "by date", "shuffled within days"])
    if order == "shuffled within days" and kind != "running":
        chance.shuffle(rows)
    if order != "as booked":
        rows.sort(key=lambda row: row.day)
    balance = opening
    listed = []
    for position, row in enumerate(rows, 1):
        balance += row.amount
        text = f"{row.text.upper()} {number}" if is_reworded else row.text
        name = str(position) if ids == "numbered anew" else row.id
        listed.append(Row(row.day, row.amount, text, name if has_ids else None, balance if kind == "running" else None))
    if may_have_hold and chance.random() < 0.2:
        listed.append(Row(max(row.day for row in rows), Decimal("-77.77"), "Hold", is_pending=True))
    if chance.random() < 0.4:
        listed.reverse()
    return Download(kind, opening, balance, listed)
