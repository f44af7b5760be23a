description: Bank of America, checking and savings accounts (United States).
sources:
  - https://github.com/mendelmaleh/pfin/blob/HEAD/parser/bofa/types.go
  - https://github.com/becauseimclever/BudgetExperiment/blob/HEAD/sample%20data/boa.csv
parse:
  format: csv
  columns:
    date: Date
    description: Description
    amount: Amount
    balance: Running Bal.
  constants: {currency: USD}
  skip: [{column: description, matches: ^Beginning balance as of}]
fields:
  date: {type: date, format: "%m/%d/%Y"}
  amount: {type: decimal, decimal_mark: ".", thousands_mark: ","}
  balance: {type: decimal, decimal_mark: ".", thousands_mark: ","}
  description: {type: text, required: false}
