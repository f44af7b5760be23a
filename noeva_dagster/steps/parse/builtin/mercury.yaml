description: Mercury, business accounts (United States).
sources:
  - https://github.com/LaunchPlatform/beanhub-extract/blob/HEAD/beanhub_extract/extractors/mercury.py
  - https://github.com/mtlynch/beancount-chase-bank/blob/HEAD/beancount_mercury/checking_test.py
parse:
  format: csv
  columns:
    date: Date (UTC)
    counterparty: Description
    amount: Amount
    status: Status
    account: Source Account
    description: Bank Description
    reference: Reference
  constants: {currency: USD}
  skip: [{column: status, matches: ^(Failed|Cancelled)$}]
fields:
  date: {type: date, format: "%m-%d-%Y"}
  amount: {type: decimal, decimal_mark: ".", thousands_mark: ","}
  description: {type: text, required: false}
  counterparty: {type: text, required: false}
  reference: {type: text, required: false}
  account: {type: text, required: false}
  status: {type: text, one_of: [Sent, Pending]}
set:
  description: coalesce(description, counterparty)
  status: if(status == 'Pending', 'pending', 'booked')
