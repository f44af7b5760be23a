description: >-
  PayPal's activity download in English, with the column Balance Impact. Amounts are net of fees. Every row that moves
  the balance is booked, even if PayPal calls it pending. The order of day and month depends on the country.
sources:
  - https://developer.paypal.com/api/nvp-soap/paypal-payments-standard/admin/download-history
  - https://github.com/simonmichael/hledger/blob/HEAD/examples/csv/paypal-custom.csv.rules
  - https://github.com/egh/ledger-autosync/blob/HEAD/fixtures/paypal.csv
parse:
  format: csv
  columns:
    date: Date
    counterparty: Name
    description: Type
    currency: Currency
    amount: Net
    id: Transaction ID
    balance: Balance
    status: Balance Impact
    # These only tell this export from others.
    gross: Gross
  skip: [{column: status, matches: ^Memo$}]  # such as an authorisation, which moves no money
fields:
  date: {type: date, format: ["%m/%d/%Y", "%d/%m/%Y"]}
  amount: decimal
  currency: text
  balance: {type: decimal, required: false}
  description: {type: text, required: false}
  counterparty: {type: text, required: false}
  id: {type: text, pattern: '[^+]*'}  # a spreadsheet may have made it 4.3E+18
  status: {type: text, one_of: [Debit, Credit]}
set:
  account: concat('PayPal ', currency)  # each currency has its own balance
  description: trim(concat(description, ' ', counterparty))
  status: "'booked'"
