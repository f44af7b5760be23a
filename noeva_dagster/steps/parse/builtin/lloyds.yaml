description: Lloyds Bank and Halifax, current accounts (United Kingdom).
sources:
  - https://github.com/Metasaura/ofxstatement-lloyds/blob/HEAD/tests/sample-statement.csv
  - https://github.com/firefly-iii/import-configurations/blob/HEAD/gb/lloyds/default.json
  - https://github.com/MatthewJohn/Firefly-iii-CSV-Converter/blob/HEAD/README.md
parse:
  format: csv
  columns:
    date: Transaction Date
    account: Account Number
    description: Transaction Description
    out: Debit Amount
    in: Credit Amount
    balance: Balance
    # These only tell this export from others.
    branch: Sort Code
  constants: {currency: GBP}
fields:
  date: {type: date, format: "%d/%m/%Y"}
  amount: {type: decimal, decimal_mark: ".", thousands_mark: ",", debit: out, credit: in}
  balance: {type: decimal, decimal_mark: ".", thousands_mark: ","}
  description: {type: text, required: false}
  account: text
