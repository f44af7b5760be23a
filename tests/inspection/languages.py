"""The words and habits of the invented exports. The last four languages are none that `inspect` has words for."""

from typing import NamedTuple


class Headings(NamedTuple):
    day: str
    text: str
    amount: str
    balance: str
    debit: str
    credit: str
    side: str
    value_day: str
    reference: str


class Labels(NamedTuple):
    account: str
    opening: str
    closing: str
    total: str
    footer: str


class Language(NamedTuple):
    locale: str
    encoding: str
    thousands_mark: str
    decimal_mark: str
    date_patterns: list[str]  # in Babel's notation
    headings: Headings
    money_out: str  # in the column `side`
    money_in: str
    labels: Labels
    feed_headings: list[str]  # of the article, its name, its price, the stock and the EAN
    payee: str


LANGUAGES = [
    Language(
        locale="en",
        encoding="cp1252",
        thousands_mark=",",
        decimal_mark=".",
        date_patterns=["dd/MM/yyyy", "dd MMM yyyy", "dd-MMM-yy", "yyyy-MM-dd", "dd/MM/yy"],
        headings=Headings(
            "Transaction Date",
            "Details",
            "Amount",
            "Balance",
            "Paid out",
            "Paid in",
            "Dr/Cr",
            "Value Date",
            "Reference",
        ),
        money_out="DR",
        money_in="CR",
        labels=Labels("Account", "Balance brought forward", "Closing balance", "Total", "End of statement"),
        feed_headings=["Part No.", "Product name", "Unit price", "Qty", "EAN"],
        payee="Café Nero",
    ),
    Language(
        locale="en",
        encoding="cp1252",
        thousands_mark=",",
        decimal_mark=".",
        date_patterns=["MM/dd/yyyy", "M/d/yyyy", "MMM d, yyyy", "M/d/yy", "yyyyMMdd"],
        headings=Headings(
            "Posted",
            "Payee",
            "Amount (USD)",
            "Running Bal.",
            "Withdrawals",
            "Deposits",
            "Type",
            "Effective Date",
            "Check Number",
        ),
        money_out="Debit",
        money_in="Credit",
        labels=Labels("Account number", "Beginning balance", "Ending balance", "Totals", "Generated on 2026-12-01"),
        feed_headings=["SKU", "Title", "Cost", "On hand", "UPC"],
        payee="Joe’s Diner",
    ),
    Language(
        locale="de",
        encoding="cp1252",
        thousands_mark=".",
        decimal_mark=",",
        date_patterns=["dd.MM.yyyy", "dd.MM.yy", "d. MMMM yyyy"],
        headings=Headings(
            "Buchungstag",
            "Verwendungszweck",
            "Betrag (EUR)",
            "Kontostand",
            "Soll",
            "Haben",
            "S/H",
            "Wertstellung",
            "Belegnummer",
        ),
        money_out="S",
        money_in="H",
        labels=Labels("Kontonummer", "Anfangssaldo", "Neuer Kontostand", "Summe", "Ende des Auszugs"),
        feed_headings=["Artikelnummer", "Bezeichnung", "EK-Preis", "Bestand", "GTIN"],
        payee="Bäckerei Müller",
    ),
    Language(
        locale="de",
        encoding="cp1252",
        thousands_mark="'",
        decimal_mark=".",
        date_patterns=["dd.MM.yyyy", "yyyy-MM-dd"],
        headings=Headings(
            "Datum", "Buchungstext", "Betrag", "Saldo CHF", "Belastung", "Gutschrift", "Art", "Valuta", "Referenz"
        ),
        money_out="Belastung",
        money_in="Gutschrift",
        labels=Labels("Konto", "Saldovortrag", "Schlusssaldo", "Total", "Ohne Gewähr"),
        feed_headings=["Art.-Nr.", "Name", "Preis", "Menge", "EAN"],
        payee="Zürich Bahn",
    ),
    Language(
        locale="fr",
        encoding="cp1252",
        thousands_mark=" ",
        decimal_mark=",",
        date_patterns=["dd/MM/yyyy", "d MMM yyyy", "dd-MM-yyyy"],
        headings=Headings(
            "Date opération", "Libellé", "Montant", "Solde", "Débit", "Crédit", "Sens", "Date de valeur", "Référence"
        ),
        money_out="D",
        money_in="C",
        labels=Labels("Compte", "Ancien solde", "Nouveau solde", "Total des opérations", "Fin du relevé"),
        feed_headings=["Réf. article", "Désignation", "Prix HT", "Quantité", "Code-barres"],
        payee="Crêperie du Port",
    ),
    Language(
        locale="it",
        encoding="cp1252",
        thousands_mark=".",
        decimal_mark=",",
        date_patterns=["dd/MM/yyyy", "dd/MM/yy", "d MMMM yyyy"],
        headings=Headings(
            "Data contabile", "Causale", "Importo", "Saldo", "Uscite", "Entrate", "Segno", "Data valuta", "Numero"
        ),
        money_out="D",
        money_in="A",
        labels=Labels(
            "Conto", "Saldo iniziale", "Saldo finale", "Totale movimenti", "Documento prodotto il 01/12/2026"
        ),
        feed_headings=["Codice", "Descrizione", "Prezzo", "Giacenza", "EAN"],
        payee="Caffè Sole",
    ),
    Language(
        locale="es",
        encoding="cp1252",
        thousands_mark=".",
        decimal_mark=",",
        date_patterns=["dd/MM/yyyy", "dd-MM-yy", "d 'de' MMMM 'de' yyyy"],
        headings=Headings(
            "Fecha", "Concepto", "Importe", "Saldo", "Cargo", "Abono", "D/H", "Fecha valor", "Referencia"
        ),
        money_out="D",
        money_in="H",
        labels=Labels("Cuenta", "Saldo anterior", "Saldo final", "Total", "Fin del extracto"),
        feed_headings=["Código", "Artículo", "PVP", "Existencias", "EAN"],
        payee="Señor Pan",
    ),
    Language(
        locale="nl",
        encoding="cp1252",
        thousands_mark=".",
        decimal_mark=",",
        date_patterns=["yyyyMMdd", "dd-MM-yyyy"],
        headings=Headings(
            "Datum",
            "Naam / Omschrijving",
            "Bedrag (EUR)",
            "Saldo na mutatie",
            "Af",
            "Bij",
            "Af Bij",
            "Rentedatum",
            "Kenmerk",
        ),
        money_out="Af",
        money_in="Bij",
        labels=Labels("Rekening", "Beginsaldo", "Eindsaldo", "Totaal", "Einde afschrift"),
        feed_headings=["Artikelcode", "Naam", "Prijs", "Voorraad", "EAN"],
        payee="Café Één",
    ),
    Language(
        locale="sv",
        encoding="cp1252",
        thousands_mark=" ",
        decimal_mark=",",
        date_patterns=["yyyy-MM-dd", "d MMM yyyy"],
        headings=Headings(
            "Bokföringsdag", "Text", "Belopp", "Saldo", "Uttag", "Insättning", "Typ", "Valutadag", "Verifikationsnummer"
        ),
        money_out="Uttag",
        money_in="Insättning",
        labels=Labels("Konto", "Ingående saldo", "Utgående saldo", "Summa", "Slut på utdraget"),
        feed_headings=["Artnr", "Benämning", "Pris", "Antal", "EAN"],
        payee="Åhléns",
    ),
    Language(
        locale="pl",
        encoding="cp1250",
        thousands_mark=" ",
        decimal_mark=",",
        date_patterns=["yyyy-MM-dd", "dd.MM.yyyy", "dd-MM-yyyy"],
        headings=Headings(
            "Data operacji",
            "Opis operacji",
            "Kwota",
            "Saldo po operacji",
            "Obciążenia",
            "Uznania",
            "Strona",
            "Data waluty",
            "Numer",
        ),
        money_out="Wn",
        money_in="Ma",
        labels=Labels("Rachunek", "Saldo początkowe", "Saldo końcowe", "Razem", "Koniec wyciągu"),
        feed_headings=["Indeks", "Nazwa", "Cena", "Ilość", "EAN"],
        payee="Żabka Łódź",
    ),
    Language(
        locale="pt",
        encoding="cp1252",
        thousands_mark=".",
        decimal_mark=",",
        date_patterns=["dd/MM/yyyy", "dd-MM-yyyy"],
        headings=Headings("Data", "Histórico", "Valor", "Saldo", "Débito", "Crédito", "D/C", "Data valor", "Documento"),
        money_out="D",
        money_in="C",
        labels=Labels("Conta", "Saldo anterior", "Saldo do dia", "Total", "Fim do extrato"),
        feed_headings=["Código", "Descrição", "Preço", "Quantidade", "EAN"],
        payee="Pão Bom",
    ),
    Language(
        locale="hr",
        encoding="utf-8",
        thousands_mark=".",
        decimal_mark=",",
        date_patterns=["dd.MM.yyyy.", "dd.MM.yyyy"],
        headings=Headings("Knjiženo", "Svrha", "Iznos", "Stanje", "Isplata", "Uplata", "Smjer", "Izvršeno", "Oznaka"),
        money_out="I",
        money_in="U",
        labels=Labels("Račun", "Početno stanje", "Konačno stanje", "Ukupno", "Kraj izvoda"),
        feed_headings=["Šifra", "Naziv", "Cijena", "Zaliha", "Barkod"],
        payee="Pekara Žito",
    ),
    Language(
        locale="et",
        encoding="utf-8",
        thousands_mark=" ",
        decimal_mark=",",
        date_patterns=["dd.MM.yyyy", "yyyy-MM-dd"],
        headings=Headings("Kuupäev", "Selgitus", "Makse", "Jääk", "Välja", "Sisse", "Suund", "Väärtuspäev", "Arhiiv"),
        money_out="D",
        money_in="K",
        labels=Labels("Arve", "Algsaldo", "Lõppsaldo", "Kokku", "Väljavõtte lõpp"),
        feed_headings=["Toode", "Nimetus", "Hind", "Laos", "Ribakood"],
        payee="Õunapood",
    ),
    Language(
        locale="tr",
        encoding="utf-8",
        thousands_mark=".",
        decimal_mark=",",
        date_patterns=["dd.MM.yyyy", "dd/MM/yyyy"],
        headings=Headings("Tarih", "Açıklama", "Tutar", "Bakiye", "Borç", "Alacak", "B/A", "Valör", "Dekont"),
        money_out="B",
        money_in="A",
        labels=Labels("Hesap", "Devir", "Son bakiye", "Toplam", "Ekstre sonu"),
        feed_headings=["Ürün", "Adı", "Fiyat", "Adet", "Barkod"],
        payee="Şişli Fırın",
    ),
    Language(
        locale="lt",
        encoding="utf-8",
        thousands_mark=" ",
        decimal_mark=",",
        date_patterns=["yyyy-MM-dd", "yyyy.MM.dd"],
        headings=Headings(
            "Diena", "Paskirtis", "Pinigai", "Likutis", "Išlaidos", "Pajamos", "Kryptis", "Įvykdyta", "Įrašas"
        ),
        money_out="D",
        money_in="K",
        labels=Labels("Sąskaita", "Pradinis likutis", "Galutinis likutis", "Iš viso", "Išrašo pabaiga"),
        feed_headings=["Prekė", "Pavadinimas", "Kaina", "Kiekis", "Brūkšninis"],
        payee="Ąžuolo kepykla",
    ),
]
UNKNOWN_LANGUAGES = LANGUAGES[-4:]
