description: bunq, in English. The file names no currency.
sources:
  - https://github.com/bank2ynab/bank2ynab/blob/HEAD/test/test-data/2019-03-02_11-50-46_bunq-statement.csv
  - https://github.com/firefly-iii/import-configurations/blob/HEAD/nl/bunq/bunq.json
  - https://github.com/DanielHaitink/YNABGoingDutch/issues/43
parse:
  format: csv
  columns:
    date: Date
    amount: Amount
    account: Account
    counterparty_account: Counterparty
    counterparty: Name
    description: Description
    # These only tell this export from others.
    value_date: Interest Date
fields:
  date: date
  amount: decimal
  description: {type: text, required: false}
  counterparty: {type: text, required: false}
  counterparty_account: {type: text, required: false}
  account: text
set:
  description: coalesce(description, counterparty)
