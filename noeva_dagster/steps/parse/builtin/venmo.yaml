description: >-
  Venmo, personal statements (United States). Payments that a card or a bank account funded are included, so that
  account's export has them too. A row with a fee is refused, since the file does not say whether its amount includes
  it.
sources:
  - https://github.com/jbms/beancount-import/blob/HEAD/testdata/source/venmo/transactions.csv
  - https://github.com/egh/ledger-autosync/blob/HEAD/fixtures/venmo.csv
parse:
  format: csv
  columns:
    id: ID
    date: Datetime
    status: Status
    description: Note
    amount: Amount (total)
    fee: Amount (fee)
    # These only tell this export from others.
    funding: Funding Source
  constants: {currency: USD}
  skip:
    - {line: "^[^,]*,,,,,,,,,"}  # balances, fee totals and the disclaimer
    - {column: status, matches: ^(Failed|Cancelled|Canceled)$}
fields:
  date: {type: date, format: "%Y-%m-%dT%H:%M:%S"}
  amount: {type: decimal, decimal_mark: ".", thousands_mark: ",", currency: $, signs: {"+": 1, "-": -1}}
  fee: {type: decimal, currency: $, required: false, one_of: [0]}
  description: {type: text, required: false}
  id: {type: text, pattern: '[^+]*'}  # a spreadsheet may have made it 4.3E+18
  status: {type: text, one_of: [Complete, Issued, Pending]}
set:
  status: if(status == 'Pending', 'pending', 'booked')
