description: RBC Royal Bank, accounts and cards in Canadian dollars. A row in US dollars is refused.
sources:
  - https://github.com/TheKevJames/beancount-importer/blob/HEAD/beancount_importer/rbc.py
  - https://github.com/firefly-iii/import-configurations/blob/HEAD/ca/rbc/default.json
  - https://github.com/ultr7A/OpR8/blob/HEAD/source/entity/transaction-data.ts
parse:
  format: csv
  columns:
    account: Account Number
    date: Transaction Date
    reference: Cheque Number
    description: Description 1
    counterparty: Description 2
    amount: CAD$
  constants: {currency: CAD}
fields:
  date: {type: date, format: "%m/%d/%Y"}
  amount: {type: decimal, decimal_mark: ".", thousands_mark: ","}
  description: {type: text, required: false}
  counterparty: {type: text, required: false}
  reference: {type: text, required: false}
  account: text
set:
  description: trim(concat(description, ' ', counterparty))
