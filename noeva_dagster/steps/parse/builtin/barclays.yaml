description: Barclays, current accounts (United Kingdom).
sources:
  - https://github.com/firefly-iii/import-configurations/blob/HEAD/gb/barclays/default.json
  - https://github.com/adamcharnock/django-hordak/blob/HEAD/hordak/tests/forms/test_statement_csv_import.py
parse:
  format: csv
  columns:
    date: Date
    account: Account
    amount: Amount
    description: Memo
    # These only tell this export from others.
    number: Number
    type: Subcategory
  constants: {currency: GBP}
fields:
  date: {type: date, format: "%d/%m/%Y"}
  amount: {type: decimal, decimal_mark: ".", thousands_mark: ","}
  description: {type: text, required: false}
  account: {type: text, pattern: '\d\d-\d\d-\d\d \d{8}'}  # a sort code shows that the file is British
