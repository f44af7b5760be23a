description: Commerzbank, current accounts (Germany).
sources:
  - https://github.com/nicolettas-muggelbude/RechnungsFee/blob/HEAD/vorlagen/bank-csv/commerzbank.csv
  - https://github.com/firefly-iii/import-configurations/blob/HEAD/de/commerzbank/csv-giro.json
  - https://github.com/bank2ynab/bank2ynab/blob/HEAD/bank2ynab/data/bank2ynab.conf
parse:
  format: csv
  columns:
    date: Buchungstag
    description: Buchungstext
    amount: Betrag
    currency: Währung
    account: IBAN Kontoinhaber
    # These only tell this export from others.
    type: Umsatzart
fields:
  date: date
  amount: {type: decimal, decimal_mark: ",", thousands_mark: "."}
  currency: text
  description: {type: text, required: false}
  account: text
