description: Nationwide Building Society, current and savings accounts (United Kingdom).
sources:
  - https://github.com/WillOnGit/nationwide-transaction-parser/blob/HEAD/fixtures/statement-with-interest.csv
  - https://github.com/chooban/beancount-importers/blob/HEAD/src/beancount_importers/import_nationwide.py
parse:
  format: csv
  columns:
    date: Date
    description: Description
    out: Paid out
    in: Paid in
    balance: Balance
    # These only tell this export from others.
    type: Transaction type
  encoding: cp1252
  preamble: {account: '^"?Account Name:"?,"?([^",]+)'}
  constants: {currency: GBP}
fields:
  date: {type: date, format: "%d %b %Y"}
  amount: {type: decimal, decimal_mark: ".", thousands_mark: ",", currency: £, debit: out, credit: in}
  balance: {type: decimal, decimal_mark: ".", thousands_mark: ",", currency: £}
  description: {type: text, required: false}
