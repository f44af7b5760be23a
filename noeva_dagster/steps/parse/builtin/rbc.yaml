description: RBC Royal Bank, accounts and cards, in Canadian or US dollars.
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
    details: Description 2
    canadian: CAD$
    american: USD$
fields:
  date: {type: date, format: "%m/%d/%Y"}
  canadian: &dollars {type: decimal, decimal_mark: ".", thousands_mark: ",", required: false}
  american: *dollars
  amount: {type: decimal, default: 0}  # listed so that a row with neither amount is refused
  description: {type: text, required: false}
  details: {type: text, required: false}
  reference: {type: text, required: false}
  account: text
set:
  amount: coalesce(canadian, american)
  currency: if(canadian == null, 'USD', 'CAD')
  description: trim(concat(description, ' ', details))
