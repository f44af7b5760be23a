description: Starling Bank, accounts in pounds (United Kingdom).
sources:
  - https://github.com/reubano/csv2ofx/blob/HEAD/csv2ofx/mappings/starling.py
  - https://github.com/aniav/ynab-csv/blob/HEAD/tests/fixtures/issues/064-starling.csv
parse:
  format: csv
  columns:
    date: Date
    counterparty: Counter Party
    reference: Reference
    amount: Amount (GBP)
    balance: Balance (GBP)
  constants: {currency: GBP}
  skip: [{line: "^,Opening Balance,"}]
fields:
  date: {type: date, format: "%d/%m/%Y"}
  amount: {type: decimal, decimal_mark: ".", thousands_mark: ","}
  balance: {type: decimal, decimal_mark: ".", thousands_mark: ","}
  counterparty: {type: text, required: false}
  reference: {type: text, required: false}
set:
  description: trim(concat(counterparty, ' ', reference))
