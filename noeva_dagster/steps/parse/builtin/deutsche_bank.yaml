description: Deutsche Bank and Postbank, current accounts, in German.
sources:
  - https://github.com/nicolettas-muggelbude/RechnungsFee/blob/HEAD/vorlagen/bank-csv/deutsche-bank.csv
  - https://github.com/nicolettas-muggelbude/RechnungsFee/blob/HEAD/vorlagen/bank-csv/postbank.csv
  - https://github.com/firefly-iii/import-configurations/blob/HEAD/de/deutschebank/default.json
parse:
  format: csv
  columns:
    date: Buchungstag
    counterparty: Begünstigter / Auftraggeber
    description: Verwendungszweck
    counterparty_account: IBAN / Kontonummer
    reference: Kundenreferenz
    amount: Betrag
    currency: Währung
    # These only tell this export from others.
    cheques: Anzahl der Schecks
  preamble: {account: '^[^;]*;[\d ]+;(DE\d{20});'}
  facts:
    opening: '^Letzter Kontostand;;;;([^;]+)'
    closing: '^Kontostand;[^;]*;;;([^;]+)'
fields:
  date: date
  amount: &amount {type: decimal, decimal_mark: ",", thousands_mark: "."}
  currency: text
  opening: *amount
  closing: *amount
  description: {type: text, required: false}
  counterparty: {type: text, required: false}
  counterparty_account: {type: text, required: false}
  reference: {type: text, required: false}
set:
  reference: if(reference == 'NOTPROVIDED', null, reference)
  description: coalesce(description, counterparty)
