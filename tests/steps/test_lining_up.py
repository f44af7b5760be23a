"""The lining-up of one account's exports, with no run."""

import os
import random
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from itertools import accumulate, count, permutations

import pytest

from noeva_dagster.state.gaps import chain_of
from noeva_dagster.state.statements import Statement
from noeva_dagster.steps.accumulate.exports import day_as_text
from noeva_dagster.steps.accumulate.lining.account import clusters, line_up
from noeva_dagster.steps.accumulate.lining.breaks import breaks
from noeva_dagster.steps.accumulate.lining.exports import Export, Movement
from tests.steps.histories import Row, history

HISTORIES = int(os.environ.get("HISTORIES", 20_000 if os.environ.get("HYPOTHESIS_PROFILE") == "deep" else 2_000))
# Of the deep profile's histories with balances, these give another book that every balance also holds for.
MISREAD = {7799, 10489, 15928, 16973}


@dataclass
class Download:
    opening: Decimal | int | None
    rows: list[Row]
    period: tuple[int, int] | None = None  # the first and the last day that it states


def statement(opening, rows, period=None):
    """Its closing balance is what its rows lead to."""
    return Download(opening, rows, period)


def without_balances(rows):
    return Download(None, rows)


def row(day, text, amount, id=None):
    return Row(day, Decimal(amount), text, id)


class Book:
    """Lines up downloads that come one a run, in files named a, b and so on. `answers` are by a question's code."""

    def __init__(self, *downloads, **answers):
        positions = count()
        self.exports = [_export(number, download, positions) for number, download in enumerate(downloads)]
        self.questions = []
        self.movements = []
        self.stretch_of = {}
        self.breaks = []

        def ask(question, position):
            self.questions.append(question)
            return answers.get(question.code)

        for cluster in clusters(self.exports):
            result = line_up(cluster, ask)
            self.breaks += breaks(result.stretches)
            self.movements += [entry.first for entry in result.entries]
            self.stretch_of |= {export.file: stretch for stretch in result.stretches for export in stretch.exports}
        self.codes = [question.code for question in self.questions]
        self.texts = " ".join(
            each.wording for each in sorted(self.movements, key=lambda each: (each.day, each.position))
        )

    def gaps(self):
        chain = chain_of(map(_statement, self.exports))
        stretch_of = self.stretch_of
        return [
            gap
            for gap in chain.gaps
            if not (gap.is_narrow and stretch_of[gap.before.file] is stretch_of[gap.after.file])
        ]


def _export(number, download, positions):
    opening = download.opening
    rows = download.rows
    closing = None if opening is None else opening + sum(row.amount for row in rows)
    days = [row.day for row in rows]
    name = "abcdefghijkl"[number]
    export = Export(f"{name}-{name}", name, number, number, min(days), max(days))
    if download.period:
        export.opening_day, export.closing_day = download.period
    export.has_ids = any(row.id for row in rows)
    if opening is not None:
        export.opening = Decimal(opening)
        export.closing = closing
        export.adds_up = True
    for line, row in enumerate(rows, 2):
        values = (row.day, row.amount, row.amount, row.text, row.id, row.balance)
        export.movements.append(Movement(export, next(positions), line, *values))
    return export


def _statement(export):
    by_day = sorted(export.movements, key=lambda each: each.day)
    balances = list(accumulate((each.amount for each in by_day), initial=export.opening))[1:]
    at_nights = {each.day: str(balance) for each, balance in zip(by_day, balances, strict=True)}
    days = map(day_as_text, (export.first_day, export.last_day))
    ends = map(str, (export.opening, export.closing))
    return Statement(export.origin, export.file, "A", "", *days, *ends, [], day_balances=list(at_nights.values()))


def book_of(made):
    downloads = []
    for download in made.downloads:
        rows = [row for row in download.rows if not row.is_pending]
        oldest_first = rows[::-1] if rows[0].day > rows[-1].day else rows
        downloads.append(Download(download.opening if download.balances else None, oldest_first))
    return Book(*downloads)


@pytest.mark.slow
@pytest.mark.parametrize("balances", [True, None, False], ids=["with balances", "mixed", "without"])
def test_a_book_that_asks_nothing_has_the_true_movements(balances):
    asked = 0
    for seed in range(HISTORIES):
        made = history(seed, balances)
        book = book_of(made)
        if book.questions or (balances and (book.gaps() or book.breaks)):
            asked += 1
        elif not (balances and seed in MISREAD):
            assert made.movements(book.movements) == made.movements(made.truth), f"seed {seed}"
    print(f"\n{1 - asked / HISTORIES:.2%} of {HISTORIES:,} histories ask nothing")
    assert asked <= HISTORIES * (0.01 if balances else 0.5)


@pytest.mark.parametrize(
    ("downloads", "expected"),
    [
        pytest.param(
            [
                statement(0, [row(1, "fee", -5), row(3, "CARD", -40)]),
                statement(0, [row(1, "fee", -5), row(3, "grocer", -40), row(9, "sale", 10)]),
            ],
            "fee CARD sale",
            id="reworded",
        ),
        pytest.param(
            [statement(0, [row(1, "a", -5), row(3, "b", -40)]), statement(-5, [row(5, "b", -40), row(9, "d", 10)])],
            "a b d",
            id="re-dated",
        ),
        pytest.param(
            [statement(0, [row(1, "a", -1), row(2, "tea", -3)]), statement(-4, [row(2, "tea", -3), row(3, "b", -1)])],
            "a tea tea b",
            id="twins that follow",
        ),
        pytest.param(
            [statement(0, [row(1, "a", -1), row(2, "tea", -3)]), statement(-1, [row(2, "tea", -3), row(3, "b", -1)])],
            "a tea b",
            id="one row on both",
        ),
        pytest.param(
            [
                statement(0, [row(1, "a", 1), row(2, "b", 2), row(2, "c", 4)]),
                statement(1, [row(2, "c", 4), row(2, "d", 8), row(2, "b", 2)]),
            ],
            "a b c d",
            id="another order",
        ),
        pytest.param(
            [
                statement(0, [row(1, "a", 1), row(5, "b", 2)]),
                statement(0, [row(1, "a", 1), row(3, "late", 7), row(5, "b", 2), row(6, "c", 4)]),
            ],
            "a late b c",
            id="posted late",
        ),
        pytest.param(
            [
                statement(0, [row(1, "a", 5, id="X"), row(2, "b", -3, id="Y")]),
                statement(2, [row(2, "c", -3, id="Y"), row(3, "d", 5, id="X")]),
            ],
            "a b c d",
            id="ids used again",
        ),
        pytest.param(
            [
                statement(0, [row(5, "a", 1)], period=(1, 31)),
                statement(1, [row(20, "late", 7), row(40, "b", 2)], period=(31, 59)),
            ],
            "a late b",
            id="back-dated",
        ),
        pytest.param(
            [
                statement(0, [row(5, "a", 1)], period=(1, 31)),
                statement(0, [row(5, "a", 1), row(29, "late", 7)], period=(1, 40)),
            ],
            "a late",
            id="late in a period",
        ),
        pytest.param(
            [
                statement(0, [row(5, "a", 1)], period=(5, 5)),
                statement(0, [row(5, "a", 1), row(5, "b", 2)], period=(5, 5)),
            ],
            "a b",
            id="later on one day",
        ),
        pytest.param(
            [statement(0, [row(5, "a", 1)], period=(1, 31)), without_balances([row(1, "b", 2), row(32, "c", 4)])],
            "b a c",
            id="around a period",
        ),
        pytest.param(
            [statement(0, [row(1, "in", 9), row(1, "out", -9)]), statement(0, [row(2, "in", 9), row(2, "out", -9)])],
            "in out in out",
            id="swept each day",
        ),
        pytest.param(
            [without_balances([row(2, "notice", 430, id="R1")]), statement(0, [row(2, "batch", 430, id="R1")])],
            "notice",
            id="a notice",
        ),
        pytest.param(
            [
                without_balances([row(1, "a", 1), row(2, "tea", -3, id="X7")]),
                without_balances([row(2, "tea", -3, id="X8"), row(3, "b", 2)]),
            ],
            "a tea tea b",
            id="other ids",
        ),
        pytest.param(
            [
                without_balances([row(1, "a", 1, id="K"), row(2, "b", -3, id="L"), row(4, "c", 2, id="M")]),
                without_balances([row(1, "a", 1, id="K"), row(3, "d", -3, id="L"), row(4, "c", 2, id="M")]),
            ],
            "a b c",
            id="its id",
        ),
        pytest.param(
            [
                without_balances([row(1, "a", 1), row(2, "b", 2), row(4, "c", 3)]),
                without_balances([row(1, "A", 1), row(2, "B", 2), row(2, "late", 7), row(4, "C", 3)]),
            ],
            "a b late c",
            id="a day's amounts",
        ),
    ],
)
def test_the_evidence_settles_it(downloads, expected):
    book = Book(*downloads)
    assert book.texts == expected
    assert book.codes == []


def test_the_order_in_which_statements_come_changes_no_amount():
    downloads = [
        statement(0, [row(1, "a", -10), row(2, "b", 10)]),
        statement(-10, [row(2, "b", 10), row(3, "c", -10)]),
        statement(-10, [row(4, "d", 5)]),
        statement(0, [row(3, "c", -10), row(4, "d", 5), row(6, "e", 1)]),
    ]
    for order in permutations(downloads):
        book = Book(*order)
        assert book.texts == "a b c d e"
        assert book.codes == []
        assert book.gaps() == []


@pytest.mark.parametrize(
    ("downloads", "code", "books"),
    [
        pytest.param(
            [
                statement(100, [row(5, "rent", -40), row(20, "sale", 15)]),
                statement(100, [row(5, "RENT", -400), row(20, "SALE", 15)]),
            ],
            "contradiction",
            {None: "rent sale", "ignore": "rent sale", "replace": "RENT SALE"},
            id="another amount",
        ),
        pytest.param(
            [
                statement(0, [row(1, "a", 1), row(9, "b", 2)]),
                statement(0, [row(1, "A", 1), row(5, "extra", 7), row(9, "B", 2)]),
            ],
            "contradiction",
            {None: "a b", "replace": "A extra B"},
            id="issued again with one more row",
        ),
        pytest.param(
            [statement(0, [row(1, "in", 5), row(9, "out", -5)]), statement(0, [row(1, "IN", 7), row(9, "OUT", -7)])],
            "contradiction",
            {None: "in out", "replace": "IN OUT"},
            id="the same balances",
        ),
        pytest.param(
            [
                statement(0, [row(1, "a", 1), row(10, "b", 2), row(12, "hold", -9)]),
                statement(1, [row(10, "B", 2), row(20, "c", 4)]),
            ],
            "contradiction",
            {None: "a b hold", "replace": "a B c"},
            id="only its own period is replaced",
        ),
        pytest.param(
            [
                without_balances([row(1, "a", 1), row(2, "tea", -3)]),
                without_balances([row(2, "TEA", -3), row(3, "b", 2)]),
            ],
            "twin",
            {None: "a tea b", "one": "a tea b", "two": "a tea TEA b"},
            id="an edge day",
        ),
        pytest.param(
            [
                without_balances([row(1, "a", 1, id="1"), row(2, "tea", -3, id="2")]),
                without_balances([row(2, "tea", -3, id="1"), row(3, "b", 2, id="2")]),
            ],
            "twin",
            {None: "a tea b", "two": "a tea tea b"},
            id="ids that are numbered anew",
        ),
        pytest.param(
            [
                statement(0, [row(1, "a", 1), row(2, "out", -5), row(2, "back", 5)]),
                statement(1, [row(2, "out", -5), row(2, "back", 5), row(3, "b", 2)]),
            ],
            "twin",
            {None: "a out back b", "two": "a out back out back b"},
            id="rows that cancel out",
        ),
        pytest.param(
            [
                without_balances([row(1, "a", 1), row(3, "hold", -9)]),
                without_balances([row(1, "a", 1), row(5, "b", 2)]),
            ],
            "absent",
            {None: "a hold b", "keep": "a hold b", "drop": "a b"},
            id="a dropped hold",
        ),
        pytest.param(
            [
                without_balances([row(1, "a", 1), row(3, "hold", -9)]),
                without_balances([row(1, "a", 1), row(3, "b", 2)]),
            ],
            "absent",
            {"drop": "a b"},
            id="on the last day of both",
        ),
        pytest.param(
            [
                without_balances([row(1, "a", 1), row(3, "hold", -9)]),
                without_balances([row(1, "a", 1), row(4, "booked", -9), row(5, "b", 2)]),
            ],
            "absent",
            {None: "a hold b", "keep": "a hold booked b", "drop": "a booked b"},
            id="what may be the same row waits",
        ),
        pytest.param(
            [statement(0, [row(1, "a", 1), row(9, "b", 2)]), without_balances([row(5, "stray", 7)])],
            "absent",
            {None: "a b", "keep": "a stray b"},
            id="a row that the balances have no room for",
        ),
        pytest.param(
            [statement(100, [row(5, "grocer", -40, id="K7")]), statement(100, [row(9, "dentist", -40, id="K9")])],
            "twin",
            {None: "grocer", "one": "grocer", "two": "grocer dentist"},
            id="a balance and an amount recur",
        ),
        pytest.param(
            [
                statement(100, [row(5, "pay", 1000), row(6, "rent", -900)]),
                statement(1100, [row(12, "garage", -900), row(13, "c", -1)]),
            ],
            "twin",
            {"one": "pay rent c", "two": "pay rent garage c"},
            id="they recur without ids",
        ),
        pytest.param(
            [
                statement(100, [row(20, "batch", 50, id="X")], period=(20, 20)),
                without_balances([row(20, "part", 20, id="Y")]),
            ],
            "absent",
            {None: "batch", "keep": "batch part"},
            id="on a statement's only day",
        ),
        pytest.param(
            [statement(100, [row(5, "a", -10)], period=(1, 31)), without_balances([row(25, "hold", -33)])],
            "absent",
            {None: "a", "drop": "a"},
            id="after a statement's last row",
        ),
        pytest.param(
            [
                statement(100, [row(5, "a", -10), row(20, "b", -5)]),
                without_balances([row(5, "other", -4), row(20, "b", -5)]),
            ],
            "absent",
            {None: "a b"},
            id="another first day",
        ),
        pytest.param(
            [
                statement(100, [row(5, "a", -10), row(20, "wrong", -50)], period=(1, 31)),
                statement(100, [row(5, "A", -10)], period=(1, 31)),
            ],
            "contradiction",
            {None: "a wrong", "ignore": "a wrong", "replace": "A"},
            id="issued again without its last row",
        ),
        pytest.param(
            [
                statement(100, [row(5, "wrong", -10), row(20, "b", -50)], period=(1, 31)),
                statement(90, [row(20, "B", -50)], period=(1, 31)),
            ],
            "contradiction",
            {None: "wrong b", "replace": "B"},
            id="issued again without its first row",
        ),
        pytest.param(
            [
                statement(100, [row(5, "a", -10)], period=(1, 31)),
                statement(100, [row(5, "A", -10), row(20, "B", -50)], period=(1, 31)),
            ],
            "contradiction",
            {None: "a", "replace": "A B"},
            id="issued again with another last row",
        ),
        pytest.param(
            [
                statement(100, [row(5, "a", -10), row(20, "hold", -50)], period=(1, 31)),
                statement(100, [row(5, "A", -10)], period=(1, 36)),
            ],
            "contradiction",
            {"replace": "A"},
            id="a longer period lacks a row",
        ),
        pytest.param(
            [statement(100, [row(5, "a", -10)], period=(1, 31)), statement(100, [row(25, "b", -7)], period=(1, 31))],
            "contradiction",
            {None: "a", "replace": "b"},
            id="one period with rows far apart",
        ),
        pytest.param(
            [
                without_balances([row(5, "a", -10), row(10, "x", -50), row(20, "b", -1)]),
                without_balances([row(11, "X", -50), row(20, "b", -1)]),
            ],
            "absent",
            {None: "a x b", "keep": "a x X b"},
            id="re-dated into a newer export",
        ),
    ],
)
def test_what_it_cannot_settle_is_one_question(downloads, code, books):
    for choice, expected in books.items():
        book = Book(*downloads, **{code: choice})
        assert book.texts == expected
        assert book.codes == [code]


def test_a_contradiction_names_both_files_and_lines():
    (question,) = Book(
        statement(100, [row(5, "rent", -40), row(20, "sale", 15)]),
        statement(100, [row(4, "x", 0), row(5, "rent", -400), row(20, "sale", 15)]),
    ).questions
    assert "Only a has -40 on line 2. Only b has -400 on line 3" in question.finding


def test_an_export_of_the_whole_day_settles_an_earlier_doubt():
    book = Book(
        without_balances([row(1, "a", 1), row(2, "tea", -3)]),
        without_balances([row(2, "tea", -3), row(3, "b", 2)]),
        without_balances([row(1, "a", 1), row(2, "tea", -3), row(2, "tea", -3), row(3, "b", 2)]),
    )
    assert book.texts == "a tea tea b"
    assert book.codes == []
    assert [each.export.file for each in book.movements if each.wording == "tea"] == ["a", "b"]


def test_a_back_dated_row_hides_no_gap_and_makes_none():
    january = statement(100, [row(5, "rent", -40), row(31, "sale", 15)])
    march = statement(5000, [row(30, "reversal", -1), row(69, "fee", -9)])
    book = Book(january, march)
    assert book.codes == []
    assert [gap.amount for gap in book.gaps()] == [4925]
    book = Book(january, march, statement(75, [row(40, "gift", 4925), row(50, "x", 0)]))
    assert book.codes == []
    assert book.gaps() == []
    assert len(book.movements) == 6


def test_two_movements_of_one_amount_and_balance_leave_a_gap_until_its_statement_comes():
    downloads = [statement(100, [row(5, "grocer", -40, id="K7")]), statement(100, [row(9, "dentist", -40, id="K9")])]
    assert [gap.amount for gap in Book(*downloads, twin="two").gaps()] == [40]
    book = Book(*downloads, statement(60, [row(7, "gift", 40, id="K8")]))
    assert book.texts == "grocer gift dentist"
    assert book.codes == []
    assert book.gaps() == []


def test_the_parts_of_a_batch_are_not_added_to_it():
    book = Book(
        statement(100, [row(5, "a", -10), row(20, "batch", -50)]),
        without_balances([row(20, "one", -20), row(20, "other", -30)]),
    )
    assert book.texts == "a batch"
    assert book.codes == ["absent", "absent"]


@pytest.mark.slow
def test_a_damaged_history_that_asks_nothing_has_rows_that_lead_through_its_balances():
    for seed in range(HISTORIES // 2):
        made = history(seed, True)
        chance = random.Random(seed)
        download = chance.choice(made.downloads)
        damage = chance.randrange(3)
        if damage == 0:
            made.downloads.remove(download)
        elif damage == 1 and sum(not row.is_pending for row in download.rows) > 1:
            download.rows.remove(chance.choice(download.rows))
        else:
            download.opening += chance.choice(made.truth).amount
        book = book_of(made)
        if not (book.questions or book.gaps() or book.breaks):
            stretches = set(book.stretch_of.values())
            starts = Counter(each.opening for each in stretches) - Counter(each.closing for each in stretches)
            assert starts.total() <= 1, f"seed {seed}"


def test_one_amount_in_other_words_does_not_join_two_files_unasked():
    first_card = without_balances([row(2, "fuel", -40), row(15, "films", -15), row(20, "market", -80)])
    second_card = without_balances([row(15, "series", -15)])
    assert Book(first_card, second_card).codes == ["twin"]
    assert Book(first_card, second_card, twin="two", absent="keep").texts.split().count("series") == 1
