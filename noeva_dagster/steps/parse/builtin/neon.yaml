description: neon (Switzerland).
sources:
  - https://github.com/tarioch/beancounttools/blob/HEAD/src/tariochbctools/importers/neon/importer.py
  - https://github.com/bank2ynab/bank2ynab/blob/HEAD/bank2ynab/data/bank2ynab.conf
parse:
  format: csv
  columns:
    date: Date
    amount: Amount
    counterparty: Description
    description: Subject
    # These only tell this export from others.
    wise: Wise
    spaces: Spaces
  constants: {currency: CHF}
fields:
  date: date
  amount: {type: decimal, decimal_mark: ".", thousands_mark: "'"}
  description: {type: text, required: false}
  counterparty: {type: text, required: false}
set:
  description: trim(concat(counterparty, ' ', description))
