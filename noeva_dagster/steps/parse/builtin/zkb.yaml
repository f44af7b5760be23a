description: Zürcher Kantonalbank, accounts in francs, in German with details (Switzerland).
sources:
  - https://github.com/bank2ynab/bank2ynab/blob/HEAD/bank2ynab/data/bank2ynab.conf
  - https://github.com/c-vigo/beancount-importers/blob/HEAD/tests/zkb/ZKB_Sample.csv
parse:
  format: csv
  columns:
    date: Datum
    description: Buchungstext
    id: ZKB-Referenz
    out: Belastung CHF
    in: Gutschrift CHF
    balance: Saldo CHF
    reference: Zahlungszweck
  constants: {currency: CHF}
fields:
  date: date
  amount: {type: decimal, decimal_mark: ".", thousands_mark: "'", debit: out, credit: in}
  balance: {type: decimal, decimal_mark: ".", thousands_mark: "'"}
  description: {type: text, required: false}
  reference: {type: text, required: false}
  id: {type: text, required: false, pattern: '[^+]*'}  # a spreadsheet may have made it 4.3E+18
