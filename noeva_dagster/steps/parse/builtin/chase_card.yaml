description: Chase, credit cards (United States).
sources:
  - https://github.com/LaunchPlatform/beanhub-extract/blob/HEAD/beanhub_extract/extractors/chase.py
  - https://github.com/mendelmaleh/pfin/blob/HEAD/parser/chase/types.go
  - https://github.com/TheKevJames/beancount-importer/blob/HEAD/beancount_importer/chase.py
parse:
  format: csv
  columns:
    date: Post Date
    description: Description
    amount: Amount
    # These only tell this export from others.
    purchased: Transaction Date
    category: Category
    type: Type
    memo: Memo
  constants: {currency: USD}
fields:
  date: {type: date, format: "%m/%d/%Y"}
  amount: {type: decimal, decimal_mark: ".", thousands_mark: ","}
  description: {type: text, required: false}
