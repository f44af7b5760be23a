description: Nordea, personal accounts (Sweden). Holds have no date yet, and are left out.
sources:
  - https://github.com/patello/financial-categorizer/blob/HEAD/financial_categorizer/importer.py
  - https://github.com/bank2ynab/bank2ynab/blob/HEAD/bank2ynab/data/bank2ynab.conf
parse:
  format: csv
  columns:
    date: Bokföringsdag
    amount: Belopp
    counterparty: Namn
    description: Rubrik
    balance: Saldo
    currency: Valuta
  skip: [{column: date, matches: ^Reserverat$}]
fields:
  date: date
  amount: {type: decimal, decimal_mark: ",", thousands_mark: " "}
  currency: text
  balance: {type: decimal, decimal_mark: ",", thousands_mark: " "}
  description: {type: text, required: false}
  counterparty: {type: text, required: false}
