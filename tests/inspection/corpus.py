"""Invented exports, each with the rows that it holds. A seed draws a language, a shape and some habits of real ones."""

import csv
import gzip
import io
import json
import random
import zipfile
from datetime import date, timedelta
from decimal import Decimal
from html import escape
from typing import NamedTuple

from babel.dates import format_date

from tests.formats.workbooks import old_workbook, open_workbook, workbook
from tests.inspection.languages import LANGUAGES, UNKNOWN_LANGUAGES


class Export(NamedTuple):
    name: str
    content: bytes
    rows: list[tuple]  # what a right reading gives, in some of its columns
    habits: list[str]


PAYEES = ["Rent", "TOTAL", "New Balance", "Saldo fattura 12", "Tea, green", 'Bar "Sole"', "Card 4411; ATM", "7-Eleven"]
GOODS = ["Bolt M6", 'Pipe 12"', "Total Care paste", "Nut, brass", "Balance board", "Hinge", "Washer 0.5", "Glue"]


class _Draw(random.Random):
    """Draws the habits of one export, and notes them."""

    def __init__(self, seed):
        super().__init__(seed)
        self.habits = []
        self.language = LANGUAGES[seed % len(LANGUAGES)]
        self.kind = self.habit("csv", "csv", "csv", "csv", "csv", "csv", "xlsx", "xls", "ods", "html")
        self.has_cells = self.kind in ("xlsx", "xls", "ods") and self.has("typed cells", 0.7)
        self.groups_digits = self.has("thousands", 0.6)

    def habit(self, *choices):
        chosen = self.choice(choices)
        self.habits.append(chosen)
        return chosen

    def has(self, habit, share):
        has_it = self.random() < share
        if has_it:
            self.habits.append(habit)
        return has_it

    def number(self, value, negative="-{}", unit="{}"):
        if self.has_cells:
            return float(value)
        thousands = self.language.thousands_mark if self.groups_digits else ""
        digits = f"{abs(value):,.2f}".translate({ord(","): thousands, ord("."): self.language.decimal_mark})
        written = unit.format(digits)
        return negative.format(written) if value < 0 else written


class _Movement(NamedTuple):
    day: date
    text: str
    amount: Decimal
    balance: Decimal | None
    reference: str = ""


class _Statement:
    """Draws a bank statement. The order of the draws decides what each seed gives."""

    def __init__(self, draw):
        self.draw = draw
        self.language = draw.language
        self.date_pattern = draw.habit(*self.language.date_patterns)
        self.count = draw.choice([4, 6, 9, 15, 30])
        directions = ["signed", "signed", "two columns", "sign column"]
        if not draw.has_cells:
            directions.append("mark")
        self.direction = draw.habit(*directions)
        self.negative = draw.habit("-{}", "-{}", "{}-", "({})") if self.direction == "signed" else "-{}"
        self.unit = draw.habit("{}", "{}", "{}", "{} €", "€{}", "{} EUR") if self.direction != "mark" else "{}"
        self.has_balance = draw.has("balance", 0.6)
        self.has_value_day = draw.has("value date", 0.3)
        self.has_reference = draw.has("reference", 0.3)
        self.are_debits_signed = draw.has("signed debits", 0.2)
        self.first_day = date(2026, draw.randint(1, 10), draw.randint(1, 28))
        self.opening = Decimal(draw.randint(1, 900_000)) / 100
        self.movements = self._draw_movements()
        self.is_newest_first = draw.has("newest first", 0.4)

    def _draw_movements(self):
        draw = self.draw
        day = self.first_day
        balance = self.opening
        movements = []
        for number in range(self.count):
            size = Decimal(draw.randint(1, draw.choice([5_000, 50_000, 400_000]))) / 100
            amount = size if number % 3 == 1 else -size
            day += timedelta(draw.choice([0, 1, 1, 2, 4]))
            balance += amount
            text = draw.choice([self.language.payee, self.language.payee, *PAYEES])
            movements.append(_Movement(day, text, amount, balance, f"{draw.randint(1, 99_999):07}"))
        return movements

    def lines_and_rows(self):
        draw = self.draw
        lines, rows = self._body()
        lines = self._with_totals(lines)
        if draw.has("footer", 0.2):
            lines += [[], [self.language.labels.footer]]
        if self.language.locale == "en" and lines[0][0] and draw.kind == "csv" and draw.has("no header", 0.2):
            return lines, rows
        return [*self._above_header(), self._header(), *lines], rows

    def _body(self):
        header = self._header()
        runs_on = self.draw.has("continued", 0.12)
        has_bad_value = self.count > 5 and self.draw.has("bad value", 0.2)
        bad = self.draw.randrange(self.count) if has_bad_value else None
        lines = []
        rows = []
        for number, movement in enumerate(self._in_file_order(self.movements)):
            cells = self._line(movement)
            lines.append(cells)
            if number == bad:
                cells[header.index(self._money_headings()[0])] = "n/a"
                continue
            text = movement.text
            if runs_on and number % 2 == 0:
                continuation = [""] * len(header)
                continuation[header.index(self.language.headings.text)] = f"ref AB{number}"
                lines.append(continuation)
                text += f" ref AB{number}"
            amount = movement.amount if self._shows_direction() else abs(movement.amount)
            rows.append((movement.day, text, amount))
        return lines, rows

    def _shows_direction(self):
        """Where nothing says which of two columns is money out, both rightly stay as they are."""
        has_unknown_sides = self.direction == "two columns" and self.language in UNKNOWN_LANGUAGES
        return not has_unknown_sides or self.has_balance or self.are_debits_signed

    def _in_file_order(self, oldest_first):
        return oldest_first[::-1] if self.is_newest_first else oldest_first

    def _with_totals(self, lines):
        labels = self.language.labels
        last = self.movements[-1]
        if self.draw.has("balance rows", 0.25):
            opening = _Movement(self.first_day, labels.opening, self.opening, self.opening)
            closing = _Movement(last.day, labels.closing, last.balance, last.balance)
            top, bottom = self._in_file_order([opening, closing])
            return [self._line(top), *lines, self._line(bottom)]
        if self.draw.has("total row", 0.25):
            day = last.day if self.draw.has("dated total", 0.3) else ""
            return [*lines, self._line(_Movement(day, labels.total, last.balance - self.opening, None))]
        return lines

    def _above_header(self):
        labels = self.language.labels
        period = f"{self._written(self.first_day)} - {self._written(self.movements[-1].day)}"
        blank_lines = [[]] * self.draw.randint(0, 1)
        lines = []
        if self.draw.has("preamble", 0.4):
            lines = [[labels.account, "0042 1234"], [period], *blank_lines]
        if self.draw.has("wide title", 0.1):
            lines = [[labels.footer[:4], *"abcdefgh"], [], *lines]
        return lines

    def _header(self):
        names = self.language.headings
        return self._cells(
            names.day, names.value_day, names.text, names.reference, self._money_headings(), names.balance
        )

    def _line(self, movement):
        day = self._written(movement.day)
        balance = "" if movement.balance is None else self.draw.number(movement.balance)
        return self._cells(day, day, movement.text, movement.reference, self._money(movement.amount), balance)

    def _cells(self, day, value_day, text, reference, money, balance):
        cells = [day, value_day, text] if self.has_value_day else [day, text]
        if self.has_reference:
            cells.append(reference)
        cells += money
        if self.has_balance:
            cells.append(balance)
        return cells

    def _money_headings(self):
        names = self.language.headings
        if self.direction == "two columns":
            return [names.debit, names.credit]
        return [names.amount, names.side] if self.direction == "sign column" else [names.amount]

    def _money(self, amount):
        number = self.draw.number
        if self.direction == "signed":
            return [number(amount, self.negative, self.unit)]
        if self.direction == "mark":
            return [f"{number(abs(amount))} {'DR' if amount < 0 else 'CR'}"]
        if self.direction == "sign column":
            side = self.language.money_in if amount > 0 else self.language.money_out
            return [number(abs(amount), unit=self.unit), side]
        written = number(amount if self.are_debits_signed else abs(amount), unit=self.unit)
        return ["", written] if amount > 0 else [written, ""]

    def _written(self, day):
        if self.draw.has_cells or not day:
            return day
        return format_date(day, self.date_pattern, self.language.locale)


def _feed(draw):
    count = draw.choice([3, 8, 20])
    code_form = draw.habit("{:05}", "AB-{}", "4{}.250", "1{}", "1.{}0")
    rows = []
    lines = []
    total = 0
    for number in range(1, count + 1):
        code = code_form.format(number)
        price = Decimal(draw.randint(5, 250_000)) / 100
        name = draw.choice([draw.language.payee, *GOODS])
        ean = f"0{draw.randint(10**11, 10**12 - 1)}"
        rows.append((code, name, price, ean))
        lines.append([code, name, draw.number(price), draw.randint(0, 90), ean])
        total += price
    if draw.has("total row", 0.3):
        lines.append(["", draw.language.labels.total, draw.number(total), "", ""])
    if count > 3 and draw.has("category row", 0.2):
        lines.insert(2, ["Garden tools", "", "", "", ""])
    if draw.kind == "csv" and len(lines) == count and draw.has("document", 0.5):
        draw.kind = draw.habit("json", "jsonl", "xml")
    lines = [draw.language.feed_headings, *lines]
    if draw.kind in ("csv", "xlsx") and draw.has("title", 0.3):
        lines = [["Price list 2026"], [], *lines]
    return lines, rows


def _csv(draw, lines):
    quoting = csv.QUOTE_ALL if draw.has("quoted", 0.3) else csv.QUOTE_MINIMAL
    delimiter = draw.habit(";", ";", ",", ",", "\t", "|")
    padding = [""] if draw.has("trailing delimiter", 0.1) else []
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=delimiter, quoting=quoting, lineterminator=draw.choice(["\n", "\r\n"]))
    width = max(map(len, lines)) if draw.has("saved by a spreadsheet", 0.2) else 0
    writer.writerows([*cells, *[""] * (width - len(cells)), *padding] for cells in lines)
    return buffer.getvalue().encode(draw.habit("utf-8", "utf-8-sig", draw.language.encoding, "utf-16"))


def _content(draw, lines):
    header, *records = lines
    records = [dict(zip(header, cells, strict=False)) for cells in records]
    if draw.kind in ("json", "jsonl"):
        document = json.dumps({"shop": "A", "data": {"items": records}}, indent=1)
        return (document if draw.kind == "json" else "\n".join(map(json.dumps, records))).encode()
    if draw.kind == "xml":
        tags = {name: "".join(filter(str.isalpha, name)) for name in header}
        items = ("".join(f"<{tags[k]}>{escape(str(v))}</{tags[k]}>" for k, v in each.items()) for each in records)
        return f"<feed xmlns='urn:a'><shop>A</shop>{''.join(f'<item>{item}</item>' for item in items)}</feed>".encode()
    if draw.kind == "html":
        rows = ("<tr>" + "".join(f"<td>{escape(str(cell))}</td>" for cell in cells) + "</tr>" for cells in lines)
        return f"<html><body><h1>Export</h1><table>{''.join(rows)}</table></body></html>".encode()
    if draw.kind == "csv":
        return _csv(draw, lines)
    cells = [[None if cell == "" else cell for cell in cells] for cells in lines]
    sheets = {"Read me": [["Made by the export tool"]]} if draw.has("second sheet", 0.3) else {}
    return {"xlsx": workbook, "xls": old_workbook, "ods": open_workbook}[draw.kind](sheets | {"Export": cells})


def export(seed):
    draw = _Draw(seed)
    lines, rows = _feed(draw) if draw.has("feed", 0.25) else _Statement(draw).lines_and_rows()
    name = f"export.{draw.kind.replace('html', 'xls')}"  # banks give a web page the name of a workbook
    content = _content(draw, lines)
    if draw.has("gzip", 0.05):
        name, content = f"{name}.gz", gzip.compress(content)
    elif draw.has("zip", 0.05):
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            archive.writestr("README.txt", "Your export is attached.")
            archive.writestr(name, content)
        name, content = "export.zip", packed.getvalue()
    return Export(name, content, rows, [draw.language.locale, *draw.habits])


def verdict(expected, delivered, refused):
    """Returns `right`, `wrong`, or `refused` where the rest is dead letters."""
    if len(delivered) < len(expected) and not refused:
        return "wrong"
    # The delivered rows must be among the expected, in order. A field is known by its value, not its name.
    still_expected = iter(expected)
    for row in delivered:
        if not any(all(value in row for value in wanted) for wanted in still_expected):
            return "wrong"
    return "right" if len(delivered) == len(expected) else "refused"
