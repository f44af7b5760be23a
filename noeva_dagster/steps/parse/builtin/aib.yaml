description: AIB, current accounts, from the export of historical transactions (Ireland).
sources:
  - https://github.com/yacoob/beancount-aib/blob/HEAD/beancount_aib/importer.py
  - https://github.com/bank2ynab/bank2ynab/blob/HEAD/bank2ynab/data/bank2ynab.conf
parse:
  format: csv
  columns:
    account: Posted Account
    date: Posted Transactions Date
    description: Description1
    second_line: Description2
    third_line: Description3
    out: Debit Amount
    in: Credit Amount
    balance: Balance
  constants: {currency: EUR}
fields:
  date: {type: date, format: "%d/%m/%Y"}
  amount: {type: decimal, decimal_mark: ".", thousands_mark: ",", debit: out, credit: in}
  balance: {type: decimal, decimal_mark: ".", thousands_mark: ",", required: false}
  description: {type: text, required: false}
  second_line: {type: text, required: false}
  third_line: {type: text, required: false}
  account: text
set:
  description: trim(concat(description, ' ', second_line, ' ', third_line))
