"""The words of headers and totals, without their accents. `_` joins the words of a phrase."""

# By language, then by what a column holds. An `id` word outweighs a word for money, and a `thing` word does not.
HEADINGS = {
    "en": {
        "date": "date datetime day posted time timestamp when",
        "description": "description text memo details narrative particulars payee name title note notes comment desc",
        "amount": "amount amt value sum net",
        "balance": "balance bal",
        "debit": "debit debits dr withdrawal withdrawals paid_out money_out outflow out spent expense expenses",
        "credit": "credit credits cr deposit deposits paid_in money_in amount_in funds_in inflow received income",
        "sign": "sign direction side dc cd d_c c_d drcr crdr in_out",
        "price": "price cost fee fees total gross tax vat rrp msrp",
        "quantity": "quantity qty stock units",
        "measure": "weight rate length width height volume discount",
        "id": "id code number no nr num ref reference sku ean gtin upc isbn mpn iban bic zip postcode phone version",
        "thing": "account item article part product model invoice order cheque check card customer currency type",
    },
    "de": {
        "date": "datum tag buchungstag wertstellung valuta buchung",
        "description": "verwendungszweck buchungstext beschreibung bezeichnung empfanger text name",
        "amount": "betrag umsatz summe",
        "balance": "saldo kontostand guthaben",
        "debit": "soll belastung belastungen lastschrift ausgang ausgaben ausgabe auszahlung",
        "credit": "haben gutschrift gutschriften eingang einnahmen einnahme einzahlung",
        "sign": "vorzeichen sh s_h",
        "price": "preis ek vk uvp gebuhr netto brutto",
        "quantity": "menge anzahl bestand",
        "measure": "gewicht kurs rabatt",
        "id": "nummer artnr artikelnr belegnr kontonr referenz plz blz telefon",
        "thing": "konto artikel beleg rechnung kunde wahrung",
    },
    "fr": {
        "date": "date jour",
        "description": "libelle designation intitule nom",
        "amount": "montant",
        "balance": "solde",
        "debit": "debit depenses sortie retrait retraits",
        "credit": "credit recettes entree depot depots",
        "sign": "sens",
        "price": "prix tarif frais",
        "quantity": "quantite qte",
        "measure": "poids taux remise",
        "id": "numero reference code",
        "thing": "compte article facture devise",
    },
    "it": {
        "date": "data valuta giorno",
        "description": "descrizione causale nome",
        "amount": "importo ammontare",
        "balance": "saldo",
        "debit": "dare addebiti addebito uscite uscita",
        "credit": "avere accrediti accredito entrate entrata",
        "sign": "segno d_a",
        "price": "prezzo costo totale",
        "quantity": "quantita qta giacenza",
        "measure": "peso sconto",
        "id": "codice cod numero riferimento cap",
        "thing": "conto articolo fattura divisa",
    },
    "es": {
        "date": "fecha dia",
        "description": "concepto descripcion nombre detalle",
        "amount": "importe monto",
        "balance": "saldo",
        "debit": "debe cargo cargos debito gastos",
        "credit": "haber abono abonos credito ingresos",
        "sign": "signo d_h",
        "price": "precio pvp coste",
        "quantity": "cantidad unidades existencias",
        "measure": "peso descuento",
        "id": "codigo numero referencia",
        "thing": "cuenta articulo factura moneda",
    },
    "pt": {
        "date": "data",
        "description": "descricao historico descritivo nome",
        "amount": "valor montante",
        "balance": "saldo",
        "debit": "debito saida saidas",
        "credit": "credito entrada entradas",
        "price": "preco",
        "quantity": "quantidade",
        "id": "codigo numero referencia",
        "thing": "conta documento moeda",
    },
    "nl": {
        "date": "datum",
        "description": "omschrijving mededelingen naam",
        "amount": "bedrag",
        "balance": "saldo",
        "debit": "af debet uitgaven",
        "credit": "bij credit inkomsten",
        "price": "prijs",
        "quantity": "aantal voorraad",
        "id": "nummer kenmerk",
        "thing": "rekening artikel munt",
    },
    "sv": {
        "date": "datum dag bokforingsdag transaktionsdag valutadag",
        "description": "text beskrivning rubrik namn",
        "amount": "belopp",
        "balance": "saldo",
        "debit": "uttag debet",
        "credit": "insattning kredit",
        "price": "pris",
        "quantity": "antal",
    },
    "da": {
        "date": "dato bogfort",
        "description": "tekst beskrivelse navn",
        "amount": "belob",
        "debit": "haevet",
        "credit": "indsat",
    },
    "nb": {
        "date": "dato bokfort",
        "description": "tekst forklaring beskrivelse",
        "amount": "belop",
        "debit": "ut uttak",
        "credit": "inn innskudd",
    },
    "fi": {
        "date": "paiva paivamaara pvm",
        "description": "selite viesti saaja nimi",
        "amount": "maara summa",
        "price": "hinta",
        "id": "viite numero koodi",
    },
    "pl": {
        "date": "data",
        "description": "opis tytul nazwa",
        "amount": "kwota",
        "balance": "saldo",
        "debit": "obciazenia obciazenie winien",
        "credit": "uznania uznanie",
        "price": "cena",
        "quantity": "ilosc",
        "id": "numer kod indeks",
        "thing": "rachunek waluta",
    },
    "cs": {
        "date": "datum",
        "description": "popis zprava poznamka nazev",
        "amount": "castka objem",
        "balance": "zustatek",
        "price": "cena",
        "quantity": "mnozstvi",
        "id": "cislo kod symbol",
        "thing": "ucet mena",
    },
    "hu": {
        "date": "datum datuma erteknap",
        "description": "kozlemeny leiras megnevezes",
        "amount": "osszeg osszege",
        "balance": "egyenleg",
        "debit": "terheles",
        "credit": "jovairas",
    },
    "ro": {"date": "data", "description": "descriere detalii", "amount": "suma", "balance": "sold", "price": "pret"},
}
IN_MANY_LANGUAGES = "sum suma summa debet debit kredit net"
LETTERS = "abcdefghijklmnopqrstuvwxyzàáâãäåæçèéêëìíîïñòóôõöøùúûüýÿßœąćęłńśźżčďěňřšťůžőűășțşţºª"
WINDOWS_ENCODINGS = dict.fromkeys(("pl", "cs", "hu", "ro"), "cp1250")  # any other has cp1252

# Values of a column that gives the direction, besides the words for `debit` and `credit` above.
MONEY_OUT = "- db dbit od outgoing"
MONEY_IN = "+ crdt incoming"
# Out, then in. One of these alone has several meanings, and is taken only from the first two.
PAIRS = ("d c", "s h", "d a", "d h", "d k", "w d", "out in", "wn ma")
LONE_MARKS = "cr dr db credit debit + -"  # where rows have one of these or none, none is the other direction
REVERSALS = "refund return reversal storno rimborso erstattung remboursement"

TOTALS = (
    "total totals subtotal sum summe gesamt gesamtsumme zwischensumme gesamtbetrag totale totali subtotale totaux "
    "totales totais totaal subtotaal summa totalt ialt yhteensa suma razem celkem osszesen"
)
BALANCES = "balance saldo kontostand solde behallning zustatek zostatok egyenleg bal"
# Those that are a whole phrase in one word.
PHRASES = (
    "anfangssaldo endsaldo schlusssaldo eroffnungssaldo anfangsbestand endbestand ubertrag saldovortrag beginsaldo "
    "eindsaldo startsaldo slutsaldo alkusaldo loppusaldo riporto nyitoegyenleg zaroegyenleg brought_forward "
    "carried_forward sold_initial sold_final turnover likutis_pradziai likutis_pabaigai apyvarta algsaldo loppsaldo "
    "kaive sakuma_atlikums beigu_atlikums apgrozijums"
)
# What may stand beside a word for a total or a balance, in a line that is no movement.
QUALIFIERS = (
    "opening closing beginning starting ending start end final initial previous old available ledger current daily "
    "brought carried forward b c f bf cf fwd as at of on for the period month day statement account grand sub "
    "movements transactions amount payments alter neuer alt neu am vom per zum der umsatze iniziale finale "
    "contabile disponibile precedente apertura chiusura di al del movimenti ancien nouveau crediteur debiteur au des "
    "operations mouvements general anterior inicial actual atual do dia de movimientos oud nieuw vorig ingaende "
    "utgaende inngaende i poczatkowe koncowe pocatecni pociatocny konecny nyito zaro eur usd gbp chf"
)
