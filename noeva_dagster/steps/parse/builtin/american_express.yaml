description: >-
  American Express, in English, downloaded with all transaction details. The order of day and month depends on the
  country, and the file names no currency.
sources:
  - https://github.com/mendelmaleh/pfin/blob/HEAD/parser/amex/types.go
  - https://github.com/jmcameron/amex2qif/blob/HEAD/README.md
  - https://github.com/muralisc/bank2ledger-cli/blob/HEAD/config/amex.toml
parse:
  format: csv
  columns:
    date: Date
    description: Description
    amount: Amount
    id: Reference
    # These only tell this export from others.
    statement_text: Appears On Your Statement As
fields:
  date: {type: date, format: ["%m/%d/%Y", "%d/%m/%Y"]}
  amount: {type: decimal, decimal_mark: ".", thousands_mark: ","}
  description: {type: text, required: false}
  id: {type: text, required: false, pattern: '[^+]*'}  # a spreadsheet may have made it 4.3E+18
set:
  amount: 0 - amount  # purchases are positive in the file
  id: extract(id, '[0-9A-Za-z]+')  # it comes in apostrophes
