description: Monzo (United Kingdom).
sources:
  - https://github.com/Evernight/beancount-importers/blob/HEAD/src/beancount_importers/import_monzo.py
  - https://github.com/olehsvyrydov/selfemploy-uk/blob/HEAD/core/src/main/java/uk/selfemploy/core/bankimport/MonzoCsvParser.java
parse:
  format: csv
  columns:
    id: Transaction ID
    date: Date
    counterparty: Name
    amount: Amount
    currency: Currency
    description: Description
    # These only tell this export from others.
    emoji: Emoji
fields:
  date: {type: date, format: "%d/%m/%Y"}
  amount: {type: decimal, decimal_mark: ".", thousands_mark: ","}
  currency: {type: text, one_of: [GBP, EUR]}  # an account in dollars may have the month first
  description: {type: text, required: false}
  counterparty: {type: text, required: false}
  id: {type: text, pattern: '[^+]*'}  # a spreadsheet may have made it 4.3E+18
set:
  description: coalesce(description, counterparty)
