description: Charles Schwab, checking accounts (United States).
sources:
  - https://github.com/redstreet/beancount_reds_importers/blob/HEAD/beancount_reds_importers/importers/schwab/schwab_csv_checking.py
  - https://github.com/reubano/csv2ofx/blob/HEAD/data/test/schwab-checking.csv
parse:
  format: csv
  columns:
    date: Date
    status: Status
    reference: CheckNumber
    description: Description
    out: Withdrawal
    in: Deposit
    balance: RunningBalance
  constants: {currency: USD}
fields:
  date: {type: date, format: "%m/%d/%Y"}
  amount: {type: decimal, decimal_mark: ".", thousands_mark: ",", currency: $, debit: out, credit: in}
  balance: {type: decimal, decimal_mark: ".", thousands_mark: ",", currency: $, required: false}
  description: {type: text, required: false}
  reference: {type: text, required: false}
  status: {type: text, one_of: [Posted, Pending]}
set:
  status: if(status == 'Pending', 'pending', 'booked')
