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
    net: Net
    id: Transaction ID
    written_balance: Balance
    status: Balance Impact
    # These only tell this export from others.
    gross: Gross
  skip: [{column: status, matches: ^Memo$}]  # such as an authorisation, which moves no money
fields:
  date: {type: date, format: ["%m/%d/%Y", "%d/%m/%Y"]}
  # The marks depend on the country. Yen have no decimals, so a mark before three digits always groups them.
  net: {type: text, pattern: '-?\d+([., ]\d{3})*([.,]\d\d?)?'}
  written_balance: {type: text, pattern: '-?\d+([., ]\d{3})*([.,]\d\d?)?', required: false}
  amount: {type: decimal, required: false}
  currency: text
  balance: {type: decimal, required: false}
  description: {type: text, required: false}
  counterparty: {type: text, required: false}
  id: {type: text, pattern: '[^+]*'}  # a spreadsheet may have made it 4.3E+18
  status: {type: text, one_of: [Debit, Credit]}
set:
  amount: >-
    replace(replace(replace(net, ',', ''), '.', ''), ' ', '')
    / if(extract(net, '[.,]\d\d$'), 100, if(extract(net, '[.,]\d$'), 10, 1))
  balance: >-
    replace(replace(replace(written_balance, ',', ''), '.', ''), ' ', '')
    / if(extract(written_balance, '[.,]\d\d$'), 100, if(extract(written_balance, '[.,]\d$'), 10, 1))
  account: concat('PayPal ', currency)  # each currency has its own balance
  description: trim(concat(description, ' ', counterparty))
  status: "'booked'"
