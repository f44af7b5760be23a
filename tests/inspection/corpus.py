"""Invented exports, each with the rows that it holds. A seed draws a language, a shape and some habits of real ones.

Four of the languages are none that `inspect` has words for.
"""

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


class Export(NamedTuple):
    name: str
    content: bytes
    rows: list[tuple]  # what a right reading gives, in some of its columns
    habits: list[str]


class Language(NamedTuple):
    locale: str
    encoding: str
    marks: str  # thousands, decimal
    dates: str
    statement: str  # date, text, amount, balance, debit, credit, side, value date, reference
    sides: str
    labels: str  # account, opening, closing, total, footer
    feed: str  # article, name, price, stock, EAN
    payee: str


# fmt: off
LANGUAGES = [
    Language("en", "cp1252", ",.", "dd/MM/yyyy|dd MMM yyyy|dd-MMM-yy|yyyy-MM-dd|dd/MM/yy",
             "Transaction Date|Details|Amount|Balance|Paid out|Paid in|Dr/Cr|Value Date|Reference", "DR|CR",
             "Account|Balance brought forward|Closing balance|Total|End of statement",
             "Part No.|Product name|Unit price|Qty|EAN", "Café Nero"),
    Language("en", "cp1252", ",.", "MM/dd/yyyy|M/d/yyyy|MMM d, yyyy|M/d/yy|yyyyMMdd",
             "Posted|Payee|Amount (USD)|Running Bal.|Withdrawals|Deposits|Type|Effective Date|Check Number",
             "Debit|Credit", "Account number|Beginning balance|Ending balance|Totals|Generated on 2026-12-01",
             "SKU|Title|Cost|On hand|UPC", "Joe’s Diner"),
    Language("de", "cp1252", ".,", "dd.MM.yyyy|dd.MM.yy|d. MMMM yyyy",
             "Buchungstag|Verwendungszweck|Betrag (EUR)|Kontostand|Soll|Haben|S/H|Wertstellung|Belegnummer", "S|H",
             "Kontonummer|Anfangssaldo|Neuer Kontostand|Summe|Ende des Auszugs",
             "Artikelnummer|Bezeichnung|EK-Preis|Bestand|GTIN", "Bäckerei Müller"),
    Language("de", "cp1252", "'.", "dd.MM.yyyy|yyyy-MM-dd",
             "Datum|Buchungstext|Betrag|Saldo CHF|Belastung|Gutschrift|Art|Valuta|Referenz", "Belastung|Gutschrift",
             "Konto|Saldovortrag|Schlusssaldo|Total|Ohne Gewähr", "Art.-Nr.|Name|Preis|Menge|EAN", "Zürich Bahn"),
    Language("fr", "cp1252", " ,", "dd/MM/yyyy|d MMM yyyy|dd-MM-yyyy",
             "Date opération|Libellé|Montant|Solde|Débit|Crédit|Sens|Date de valeur|Référence", "D|C",
             "Compte|Ancien solde|Nouveau solde|Total des opérations|Fin du relevé",
             "Réf. article|Désignation|Prix HT|Quantité|Code-barres", "Crêperie du Port"),
    Language("it", "cp1252", ".,", "dd/MM/yyyy|dd/MM/yy|d MMMM yyyy",
             "Data contabile|Causale|Importo|Saldo|Uscite|Entrate|Segno|Data valuta|Numero", "D|A",
             "Conto|Saldo iniziale|Saldo finale|Totale movimenti|Documento prodotto il 01/12/2026",
             "Codice|Descrizione|Prezzo|Giacenza|EAN", "Caffè Sole"),
    Language("es", "cp1252", ".,", "dd/MM/yyyy|dd-MM-yy|d 'de' MMMM 'de' yyyy",
             "Fecha|Concepto|Importe|Saldo|Cargo|Abono|D/H|Fecha valor|Referencia", "D|H",
             "Cuenta|Saldo anterior|Saldo final|Total|Fin del extracto",
             "Código|Artículo|PVP|Existencias|EAN", "Señor Pan"),
    Language("nl", "cp1252", ".,", "yyyyMMdd|dd-MM-yyyy",
             "Datum|Naam / Omschrijving|Bedrag (EUR)|Saldo na mutatie|Af|Bij|Af Bij|Rentedatum|Kenmerk", "Af|Bij",
             "Rekening|Beginsaldo|Eindsaldo|Totaal|Einde afschrift", "Artikelcode|Naam|Prijs|Voorraad|EAN", "Café Één"),
    Language("sv", "cp1252", " ,", "yyyy-MM-dd|d MMM yyyy",
             "Bokföringsdag|Text|Belopp|Saldo|Uttag|Insättning|Typ|Valutadag|Verifikationsnummer", "Uttag|Insättning",
             "Konto|Ingående saldo|Utgående saldo|Summa|Slut på utdraget", "Artnr|Benämning|Pris|Antal|EAN", "Åhléns"),
    Language("pl", "cp1250", " ,", "yyyy-MM-dd|dd.MM.yyyy|dd-MM-yyyy",
             "Data operacji|Opis operacji|Kwota|Saldo po operacji|Obciążenia|Uznania|Strona|Data waluty|Numer", "Wn|Ma",
             "Rachunek|Saldo początkowe|Saldo końcowe|Razem|Koniec wyciągu",
             "Indeks|Nazwa|Cena|Ilość|EAN", "Żabka Łódź"),
    Language("pt", "cp1252", ".,", "dd/MM/yyyy|dd-MM-yyyy",
             "Data|Histórico|Valor|Saldo|Débito|Crédito|D/C|Data valor|Documento", "D|C",
             "Conta|Saldo anterior|Saldo do dia|Total|Fim do extrato",
             "Código|Descrição|Preço|Quantidade|EAN", "Pão Bom"),
    Language("hr", "utf-8", ".,", "dd.MM.yyyy.|dd.MM.yyyy",
             "Knjiženo|Svrha|Iznos|Stanje|Isplata|Uplata|Smjer|Izvršeno|Oznaka", "I|U",
             "Račun|Početno stanje|Konačno stanje|Ukupno|Kraj izvoda",
             "Šifra|Naziv|Cijena|Zaliha|Barkod", "Pekara Žito"),
    Language("et", "utf-8", " ,", "dd.MM.yyyy|yyyy-MM-dd",
             "Kuupäev|Selgitus|Makse|Jääk|Välja|Sisse|Suund|Väärtuspäev|Arhiiv", "D|K",
             "Arve|Algsaldo|Lõppsaldo|Kokku|Väljavõtte lõpp", "Toode|Nimetus|Hind|Laos|Ribakood", "Õunapood"),
    Language("tr", "utf-8", ".,", "dd.MM.yyyy|dd/MM/yyyy",
             "Tarih|Açıklama|Tutar|Bakiye|Borç|Alacak|B/A|Valör|Dekont", "B|A",
             "Hesap|Devir|Son bakiye|Toplam|Ekstre sonu", "Ürün|Adı|Fiyat|Adet|Barkod", "Şişli Fırın"),
    Language("lt", "utf-8", " ,", "yyyy-MM-dd|yyyy.MM.dd",
             "Diena|Paskirtis|Pinigai|Likutis|Išlaidos|Pajamos|Kryptis|Įvykdyta|Įrašas", "D|K",
             "Sąskaita|Pradinis likutis|Galutinis likutis|Iš viso|Išrašo pabaiga",
             "Prekė|Pavadinimas|Kaina|Kiekis|Brūkšninis", "Ąžuolo kepykla"),
]
# fmt: on
PAYEES = ["Rent", "TOTAL", "New Balance", "Saldo fattura 12", "Tea, green", 'Bar "Sole"', "Card 4411; ATM", "7-Eleven"]
GOODS = ["Bolt M6", 'Pipe 12"', "Total Care paste", "Nut, brass", "Balance board", "Hinge", "Washer 0.5", "Glue"]


class _Draw(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.habits, self.language = [], LANGUAGES[seed % len(LANGUAGES)]
        self.kind = self.habit("csv", "csv", "csv", "csv", "csv", "csv", "xlsx", "xls", "ods", "html")
        self.has_cells = self.kind in ("xlsx", "xls", "ods") and self.has("typed cells", 0.7)
        self.groups = self.has("thousands", 0.6)

    def habit(self, *choices):
        self.habits.append(chosen := self.choice(choices))
        return chosen

    def has(self, habit, share):
        self.habits += [habit] * (chosen := self.random() < share)
        return chosen

    def number(self, value, form="-{}", unit="{}"):
        if self.has_cells:
            return float(value)
        thousands, decimal = self.language.marks
        digits = f"{abs(value):,.2f}".translate({ord(","): thousands * self.groups, ord("."): decimal})
        return form.format(unit.format(digits)) if value < 0 else unit.format(digits)


def _statement(draw):
    language = draw.language
    day, text, amount, balance, debit, credit, side, value_day, reference = language.statement.split("|")
    account, opening, closing, total, footer = language.labels.split("|")
    pattern, count = draw.habit(*language.dates.split("|")), draw.choice([4, 6, 9, 15, 30])
    direction = draw.habit("signed", "signed", "two columns", "sign column", *["mark"] * (not draw.has_cells))
    form = draw.habit("-{}", "-{}", "{}-", "({})") if direction == "signed" else "-{}"
    unit = draw.habit("{}", "{}", "{}", "{} €", "€{}", "{} EUR") if direction != "mark" else "{}"
    has_balance, has_value_day = draw.has("balance", 0.6), draw.has("value date", 0.3)
    has_reference, are_debits_signed = draw.has("reference", 0.3), draw.has("signed debits", 0.2)

    def when(value):
        return value if draw.has_cells or not value else format_date(value, pattern, language.locale)

    def line(on, words, value, left, code=""):
        money = {
            "signed": [draw.number(value, form, unit)],
            "mark": [f"{draw.number(abs(value))} {'DR' if value < 0 else 'CR'}"],
            "sign column": [draw.number(abs(value), unit=unit), language.sides.split("|")[value > 0]],
            "two columns": [draw.number(value if are_debits_signed else abs(value), unit=unit), ""][
                :: -1 if value > 0 else 1
            ],
        }[direction]
        rest = [draw.number(left)] if left is not None else [""]
        return [when(on), *[when(on)] * has_value_day, words, *[code] * has_reference, *money, *rest * has_balance]

    names = {"sign column": [amount, side], "two columns": [debit, credit]}.get(direction, [amount])
    header = [day, *[value_day] * has_value_day, text, *[reference] * has_reference, *names, *[balance] * has_balance]
    on, start = date(2026, draw.randint(1, 10), draw.randint(1, 28)), Decimal(draw.randint(1, 900_000)) / 100
    first_day, left, movements = on, start, []
    for number in range(count):
        value = Decimal(draw.randint(1, draw.choice([5_000, 50_000, 400_000])) * (1 if number % 3 == 1 else -1)) / 100
        on, left = on + timedelta(draw.choice([0, 1, 1, 2, 4])), left + value
        words = draw.choice([language.payee, language.payee, *PAYEES])
        movements.append(((on, words, value), line(on, words, value, left, f"{draw.randint(1, 99_999):07}")))
    movements = movements[:: -1 if draw.has("newest first", 0.4) else 1]
    rows, lines, at_text = [], [], header.index(text)
    runs_on, bad = (
        draw.has("continued", 0.12),
        draw.randrange(count) if count > 5 and draw.has("bad value", 0.2) else None,
    )
    for number, (row, cells) in enumerate(movements):
        lines.append(cells)
        if number == bad:
            cells[header.index(names[0])] = "n/a"
        elif runs_on and number % 2 == 0:
            lines.append([f"ref AB{number}" if at == at_text else "" for at in range(len(header))])
            rows.append((row[0], f"{row[1]} ref AB{number}", row[2]))
        else:
            rows.append(row)
    if direction == "two columns" and language in LANGUAGES[-4:] and not has_balance and not are_debits_signed:
        rows = [(*row[:2], abs(row[2])) for row in rows]  # nothing says which is money out, so both stay as they are
    if draw.has("balance rows", 0.25):
        ends = [line(first_day, opening, start, start), line(on, closing, left, left)]
        first, last = ends[:: -1 if "newest first" in draw.habits else 1]
        lines = [first, *lines, last]
    elif draw.has("total row", 0.25):
        lines.append(line(on if draw.has("dated total", 0.3) else "", total, left - start, None))
    if draw.has("footer", 0.2):
        lines += [[], [footer]]
    if language.locale == "en" and lines[0][0] and draw.kind == "csv" and draw.has("no header", 0.2):
        return lines, rows
    above = [[account, "0042 1234"], [f"{when(first_day)} - {when(on)}"], *[[]] * draw.randint(0, 1)]
    above = above if draw.has("preamble", 0.4) else []
    title = [[footer[:4], *"abcdefgh"], []] if draw.has("wide title", 0.1) else []
    return [*title, *above, header, *lines], rows


def _feed(draw):
    header, count = draw.language.feed.split("|"), draw.choice([3, 8, 20])
    code = draw.habit("{:05}", "AB-{}", "4{}.250", "1{}", "1.{}0")
    rows, lines = [], []
    for number in range(1, count + 1):
        price, name = Decimal(draw.randint(5, 250_000)) / 100, draw.choice([draw.language.payee, *GOODS])
        rows.append((code.format(number), name, price, ean := f"0{draw.randint(10**11, 10**12 - 1)}"))
        lines.append([rows[-1][0], name, draw.number(price), draw.randint(0, 90), ean])
    if draw.has("total row", 0.3):
        lines.append(["", draw.language.labels.split("|")[3], draw.number(sum(row[2] for row in rows)), "", ""])
    if count > 3 and draw.has("category row", 0.2):
        lines.insert(2, ["Garden tools", "", "", "", ""])
    if draw.kind == "csv" and len(lines) == count and draw.has("document", 0.5):
        draw.kind = draw.habit("json", "jsonl", "xml")
    return [
        *[["Price list 2026"], []] * (draw.kind in ("csv", "xlsx") and draw.has("title", 0.3)),
        header,
        *lines,
    ], rows


def _csv(draw, lines):
    buffer, quoting = io.StringIO(), csv.QUOTE_ALL if draw.has("quoted", 0.3) else csv.QUOTE_MINIMAL
    delimiter, padding = draw.habit(";", ";", ",", ",", "\t", "|"), [""] * draw.has("trailing delimiter", 0.1)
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
    lines, rows = (_feed if draw.has("feed", 0.25) else _statement)(draw)
    name, content = f"export.{draw.kind.replace('html', 'xls')}", _content(draw, lines)
    if draw.has("gzip", 0.05):
        name, content = f"{name}.gz", gzip.compress(content)
    elif draw.has("zip", 0.05):
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
            archive.writestr("README.txt", "Your export is attached.")
            archive.writestr(name, content)
        name, content = "export.zip", packed.getvalue()
    return Export(name, content, rows, [draw.language.locale, *draw.habits])


def verdict(expected, delivered, refused):
    """`right`, `wrong`, or `refused` where the rest is dead letters. A field is known by its value, not its name."""
    if len(delivered) < len(expected) and not refused:
        return "wrong"
    left = iter(expected)
    if not all(any(all(value in row for value in wanted) for wanted in left) for row in delivered):
        return "wrong"
    return "right" if len(delivered) == len(expected) else "refused"
