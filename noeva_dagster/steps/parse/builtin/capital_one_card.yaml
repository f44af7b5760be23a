description: Capital One, credit cards (United States and Canada). The file names no currency.
sources:
  - https://github.com/reubano/csv2ofx/blob/HEAD/data/test/capitalone.csv
  - https://github.com/mendelmaleh/pfin/blob/HEAD/parser/capitalone/types.go
parse:
  format: csv
  columns:
    date: Posted Date
    description: Description
    out: Debit
    in: Credit
    account: Card No.
fields:
  date: date
  amount: {type: decimal, decimal_mark: ".", thousands_mark: ",", debit: out, credit: in}
  description: {type: text, required: false}
  account: text
