description: ING, current and savings accounts (Germany).
sources:
  - https://github.com/leolabs/you-need-a-parser/blob/HEAD/packages/ynap-parsers/src/de/ing-diba/ing-diba.spec.ts
  - https://github.com/nicolettas-muggelbude/RechnungsPilot/blob/HEAD/vorlagen/bank-csv/ing-mit-saldo.csv
parse:
  format: csv
  columns:
    date: Buchung
    counterparty: Auftraggeber/Empfänger
    description: Verwendungszweck
    amount: Betrag
  encoding: cp1252
  preamble: {account: '^IBAN;([^;]+)'}
  constants: {currency: EUR}
fields:
  date: date
  amount: {type: decimal, decimal_mark: ",", thousands_mark: "."}
  description: {type: text, required: false}
  counterparty: {type: text, required: false}
  account: text
set:
  account: replace(account, ' ', '')
  description: coalesce(description, counterparty)
