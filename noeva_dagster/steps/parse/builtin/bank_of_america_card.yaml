description: Bank of America, credit cards (United States).
sources:
  - https://github.com/bank2ynab/bank2ynab/blob/HEAD/bank2ynab/data/bank2ynab.conf
  - https://github.com/romaninozemtsev/finny/blob/HEAD/src/components/finance/configs/columns.js
parse:
  format: csv
  columns:
    date: Posted Date
    id: Reference Number
    description: Payee
    amount: Amount
    # These only tell this export from others.
    address: Address
  constants: {currency: USD}
fields:
  date: {type: date, format: "%m/%d/%Y"}
  amount: {type: decimal, decimal_mark: ".", thousands_mark: ","}
  description: {type: text, required: false}
  id: {type: text, required: false, pattern: '[^+]*'}  # a spreadsheet may have made it 4.3E+18
