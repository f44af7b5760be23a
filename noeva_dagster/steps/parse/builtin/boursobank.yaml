description: BoursoBank, formerly Boursorama (France).
sources:
  - https://github.com/AiroPi/moneymanager/blob/HEAD/readers/boursobank.py
  - https://github.com/reubano/csv2ofx/blob/HEAD/csv2ofx/mappings/boursorama.py
parse:
  format: csv
  columns:
    date: dateOp
    description: label
    amount: amount
    account: accountNum
    # These only tell this export from others.
    value_date: dateVal
  constants: {currency: EUR}
fields:
  date: date
  amount: {type: decimal, decimal_mark: ",", thousands_mark: " "}
  description: {type: text, required: false}
  account: text
