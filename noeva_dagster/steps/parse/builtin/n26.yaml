description: N26, accounts and spaces in euros.
sources:
  - https://github.com/reubano/csv2ofx/blob/HEAD/data/test/n26.csv
  - https://github.com/leolabs/you-need-a-parser/blob/HEAD/packages/ynap-parsers/src/de/n26/test-data/PersonalAccount_2024-08-01_2024-08-10.csv
parse:
  format: csv
  columns:
    date: Booking Date
    counterparty: Partner Name
    counterparty_account: Partner Iban
    description: Payment Reference
    account: Account Name
    amount: Amount (EUR)
  constants: {currency: EUR}
fields:
  date: date
  amount: {type: decimal, decimal_mark: ".", thousands_mark: ","}
  description: {type: text, required: false}
  counterparty: {type: text, required: false}
  counterparty_account: {type: text, required: false}
  account: {type: text, required: false}
set:
  account: trim(concat('N26 ', account))
  description: coalesce(description, counterparty)
