description: Chase, checking and savings accounts (United States).
sources:
  - https://github.com/mtlynch/beancount-chase-bank/blob/HEAD/beancount_chase/checking.py
  - https://github.com/TheKevJames/beancount-importer/blob/HEAD/beancount_importer/chase.py
  - https://github.com/goabove1970/api/blob/HEAD/api/src/models/transaction/chase/ChaseTransaction.ts
parse:
  format: csv
  columns:
    date: Posting Date
    description: Description
    amount: Amount
    balance: Balance
    reference: "Check or Slip #"
    # These only tell this export from others.
    side: Details
  constants: {currency: USD}
fields:
  date: {type: date, format: "%m/%d/%Y"}
  amount: {type: decimal, decimal_mark: ".", thousands_mark: ","}
  balance: {type: decimal, decimal_mark: ".", thousands_mark: ",", required: false}
  description: {type: text, required: false}
  reference: {type: text, required: false}
set:
  status: if(balance == null, 'pending', 'booked')  # a hold has no balance yet
