"""The lining-up of one account's exports, with no run."""

import os
import random
from collections import Counter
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


class Book:
    """`downloads` are each an opening balance, or None, rows, and perhaps a stated period. They come one a run."""

    def __init__(self, *downloads, **answers):
        positions = count()
        self.exports = [_export(number, *download, positions=positions) for number, download in enumerate(downloads)]
        self.questions, self.movements, self.stretch_of = [], [], {}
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


def _export(number, opening, rows, period=(None, None), *, positions):
    rows = list(map(_row, rows.split())) if isinstance(rows, str) else rows
    closing = None if opening is None else opening + sum(row.amount for row in rows)
    days = [row.day for row in rows]
    name = "abcdefghijkl"[number]
    export = Export(f"{name}-{name}", name, number, number, min(days), max(days))
    export.opening_day, export.closing_day = period
    export.has_ids = any(row.id for row in rows)
    if opening is not None:
        export.opening, export.closing, export.adds_up = Decimal(opening), closing, True
    for line, row in enumerate(rows, 2):
        values = (row.day, row.amount, row.amount, row.text, row.id, row.balance)
        export.movements.append(Movement(export, next(positions), line, *values))
    return export


def _row(written):
    """`3:rent:-40:X1` is a day, a text, an amount, and perhaps an id."""
    day, text, amount, *name = written.split(":")
    return Row(int(day), Decimal(amount), text, *name)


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
        downloads.append((download.opening if download.balances else None, oldest_first))
    return Book(*downloads)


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
            [(0, "1:fee:-5 3:CARD:-40"), (0, "1:fee:-5 3:grocer:-40 9:sale:10")], "fee CARD sale", id="reworded"
        ),
        pytest.param([(0, "1:a:-5 3:b:-40"), (-5, "5:b:-40 9:d:10")], "a b d", id="re-dated"),
        pytest.param([(0, "1:a:-1 2:tea:-3"), (-4, "2:tea:-3 3:b:-1")], "a tea tea b", id="twins that follow"),
        pytest.param([(0, "1:a:-1 2:tea:-3"), (-1, "2:tea:-3 3:b:-1")], "a tea b", id="one row on both"),
        pytest.param([(0, "1:a:1 2:b:2 2:c:4"), (1, "2:c:4 2:d:8 2:b:2")], "a b c d", id="another order"),
        pytest.param([(0, "1:a:1 5:b:2"), (0, "1:a:1 3:late:7 5:b:2 6:c:4")], "a late b c", id="posted late"),
        pytest.param([(0, "1:a:5:X 2:b:-3:Y"), (2, "2:c:-3:Y 3:d:5:X")], "a b c d", id="ids used again"),
        pytest.param([(0, "5:a:1", (1, 31)), (1, "20:late:7 40:b:2", (31, 59))], "a late b", id="back-dated"),
        pytest.param([(0, "5:a:1", (1, 31)), (0, "5:a:1 29:late:7", (1, 40))], "a late", id="late in a period"),
        pytest.param([(0, "5:a:1", (5, 5)), (0, "5:a:1 5:b:2", (5, 5))], "a b", id="later on one day"),
        pytest.param([(0, "5:a:1", (1, 31)), (None, "1:b:2 32:c:4")], "b a c", id="around a period"),
        pytest.param([(0, "1:in:9 1:out:-9"), (0, "2:in:9 2:out:-9")], "in out in out", id="swept each day"),
        pytest.param([(None, "2:notice:430:R1"), (0, "2:batch:430:R1")], "notice", id="a notice"),
        pytest.param([(None, "1:a:1 2:tea:-3:X7"), (None, "2:tea:-3:X8 3:b:2")], "a tea tea b", id="other ids"),
        pytest.param([(None, "1:a:1:K 2:b:-3:L 4:c:2:M"), (None, "1:a:1:K 3:d:-3:L 4:c:2:M")], "a b c", id="its id"),
        pytest.param(
            [(None, "1:a:1 2:b:2 4:c:3"), (None, "1:A:1 2:B:2 2:late:7 4:C:3")], "a b late c", id="a day's amounts"
        ),
    ],
)
def test_the_evidence_settles_it(downloads, expected):
    book = Book(*downloads)
    assert (book.texts, book.codes) == (expected, [])


def test_the_order_in_which_statements_come_changes_no_amount():
    downloads = [(0, "1:a:-10 2:b:10"), (-10, "2:b:10 3:c:-10"), (-10, "4:d:5"), (0, "3:c:-10 4:d:5 6:e:1")]
    assert {(book.texts, *book.codes, *book.gaps()) for book in (Book(*each) for each in permutations(downloads))} == {
        ("a b c d e",)
    }


@pytest.mark.parametrize(
    ("downloads", "code", "books"),
    [
        pytest.param(
            [(100, "5:rent:-40 20:sale:15"), (100, "5:RENT:-400 20:SALE:15")],
            "contradiction",
            {None: "rent sale", "ignore": "rent sale", "replace": "RENT SALE"},
            id="another amount",
        ),
        pytest.param(
            [(0, "1:a:1 9:b:2"), (0, "1:A:1 5:extra:7 9:B:2")],
            "contradiction",
            {None: "a b", "replace": "A extra B"},
            id="issued again with one more row",
        ),
        pytest.param(
            [(0, "1:in:5 9:out:-5"), (0, "1:IN:7 9:OUT:-7")],
            "contradiction",
            {None: "in out", "replace": "IN OUT"},
            id="the same balances",
        ),
        pytest.param(
            [(0, "1:a:1 10:b:2 12:hold:-9"), (1, "10:B:2 20:c:4")],
            "contradiction",
            {None: "a b hold", "replace": "a B c"},
            id="only its own period is replaced",
        ),
        pytest.param(
            [(None, "1:a:1 2:tea:-3"), (None, "2:TEA:-3 3:b:2")],
            "twin",
            {None: "a tea b", "one": "a tea b", "two": "a tea TEA b"},
            id="an edge day",
        ),
        pytest.param(
            [(None, "1:a:1:1 2:tea:-3:2"), (None, "2:tea:-3:1 3:b:2:2")],
            "twin",
            {None: "a tea b", "two": "a tea tea b"},
            id="ids that are numbered anew",
        ),
        pytest.param(
            [(0, "1:a:1 2:out:-5 2:back:5"), (1, "2:out:-5 2:back:5 3:b:2")],
            "twin",
            {None: "a out back b", "two": "a out back out back b"},
            id="rows that cancel out",
        ),
        pytest.param(
            [(None, "1:a:1 3:hold:-9"), (None, "1:a:1 5:b:2")],
            "absent",
            {None: "a hold b", "keep": "a hold b", "drop": "a b"},
            id="a dropped hold",
        ),
        pytest.param(
            [(None, "1:a:1 3:hold:-9"), (None, "1:a:1 3:b:2")], "absent", {"drop": "a b"}, id="on the last day of both"
        ),
        pytest.param(
            [(None, "1:a:1 3:hold:-9"), (None, "1:a:1 4:booked:-9 5:b:2")],
            "absent",
            {None: "a hold b", "keep": "a hold booked b", "drop": "a booked b"},
            id="what may be the same row waits",
        ),
        pytest.param(
            [(0, "1:a:1 9:b:2"), (None, "5:stray:7")],
            "absent",
            {None: "a b", "keep": "a stray b"},
            id="a row that the balances have no room for",
        ),
        pytest.param(
            [(100, "5:grocer:-40:K7"), (100, "9:dentist:-40:K9")],
            "twin",
            {None: "grocer", "one": "grocer", "two": "grocer dentist"},
            id="a balance and an amount recur",
        ),
        pytest.param(
            [(100, "5:pay:1000 6:rent:-900"), (1100, "12:garage:-900 13:c:-1")],
            "twin",
            {"one": "pay rent c", "two": "pay rent garage c"},
            id="they recur without ids",
        ),
        pytest.param(
            [(100, "20:batch:50:X", (20, 20)), (None, "20:part:20:Y")],
            "absent",
            {None: "batch", "keep": "batch part"},
            id="on a statement's only day",
        ),
        pytest.param(
            [(100, "5:a:-10", (1, 31)), (None, "25:hold:-33")],
            "absent",
            {None: "a", "drop": "a"},
            id="after a statement's last row",
        ),
        pytest.param(
            [(100, "5:a:-10 20:b:-5"), (None, "5:other:-4 20:b:-5")], "absent", {None: "a b"}, id="another first day"
        ),
        pytest.param(
            [(100, "5:a:-10 20:wrong:-50", (1, 31)), (100, "5:A:-10", (1, 31))],
            "contradiction",
            {None: "a wrong", "ignore": "a wrong", "replace": "A"},
            id="issued again without its last row",
        ),
        pytest.param(
            [(100, "5:wrong:-10 20:b:-50", (1, 31)), (90, "20:B:-50", (1, 31))],
            "contradiction",
            {None: "wrong b", "replace": "B"},
            id="issued again without its first row",
        ),
        pytest.param(
            [(100, "5:a:-10", (1, 31)), (100, "5:A:-10 20:B:-50", (1, 31))],
            "contradiction",
            {None: "a", "replace": "A B"},
            id="issued again with another last row",
        ),
        pytest.param(
            [(100, "5:a:-10 20:hold:-50", (1, 31)), (100, "5:A:-10", (1, 36))],
            "contradiction",
            {"replace": "A"},
            id="a longer period lacks a row",
        ),
        pytest.param(
            [(100, "5:a:-10", (1, 31)), (100, "25:b:-7", (1, 31))],
            "contradiction",
            {None: "a", "replace": "b"},
            id="one period with rows far apart",
        ),
        pytest.param(
            [(None, "5:a:-10 10:x:-50 20:b:-1"), (None, "11:X:-50 20:b:-1")],
            "absent",
            {None: "a x b", "keep": "a x X b"},
            id="re-dated into a newer export",
        ),
    ],
)
def test_what_it_cannot_settle_is_one_question(downloads, code, books):
    for choice, expected in books.items():
        book = Book(*downloads, **{code: choice})
        assert (book.texts, book.codes) == (expected, [code])


def test_a_contradiction_names_both_files_and_lines():
    (question,) = Book((100, "5:rent:-40 20:sale:15"), (100, "4:x:0 5:rent:-400 20:sale:15")).questions
    assert "Only a has -40 on line 2. Only b has -400 on line 3" in question.finding


def test_an_export_of_the_whole_day_settles_an_earlier_doubt():
    book = Book((None, "1:a:1 2:tea:-3"), (None, "2:tea:-3 3:b:2"), (None, "1:a:1 2:tea:-3 2:tea:-3 3:b:2"))
    assert (book.texts, book.codes) == ("a tea tea b", [])
    assert [each.export.file for each in book.movements if each.wording == "tea"] == ["a", "b"]


def test_a_back_dated_row_hides_no_gap_and_makes_none():
    january, march = (100, "5:rent:-40 31:sale:15"), (5000, "30:reversal:-1 69:fee:-9")
    book = Book(january, march)
    assert (book.codes, [gap.amount for gap in book.gaps()]) == ([], [4925])
    book = Book(january, march, (75, "40:gift:4925 50:x:0"))
    assert (book.codes, book.gaps(), len(book.movements)) == ([], [], 6)


def test_two_movements_of_one_amount_and_balance_leave_a_gap_until_its_statement_comes():
    downloads = [(100, "5:grocer:-40:K7"), (100, "9:dentist:-40:K9")]
    assert [gap.amount for gap in Book(*downloads, twin="two").gaps()] == [40]
    book = Book(*downloads, (60, "7:gift:40:K8"))
    assert (book.texts, book.codes, book.gaps()) == ("grocer gift dentist", [], [])


def test_the_parts_of_a_batch_are_not_added_to_it():
    book = Book((100, "5:a:-10 20:batch:-50"), (None, "20:one:-20 20:other:-30"))
    assert (book.texts, book.codes) == ("a batch", ["absent", "absent"])


def test_a_damaged_history_that_asks_nothing_has_rows_that_lead_through_its_balances():
    for seed in range(HISTORIES // 2):
        made, chance = history(seed, True), random.Random(seed)
        download, damage = chance.choice(made.downloads), chance.randrange(3)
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
