description: Capital One 360, checking and savings accounts (United States).
sources:
  - https://github.com/nozzlegear/foxy-balance/blob/HEAD/assets/capital-one-example-transactions.csv
  - https://github.com/ubahmapk/ynab-format-csv/blob/HEAD/resources/CapitalOne-Transactions.csv
parse:
  format: csv
  columns:
    account: Account Number
    description: Transaction Description
    date: Transaction Date
    side: Transaction Type
    amount: Transaction Amount
    balance: Balance
  constants: {currency: USD}
fields:
  date: {type: date, format: "%m/%d/%y"}
  amount: {type: decimal, decimal_mark: ".", thousands_mark: ",", sign: side, signs: {Debit: -1, Credit: 1}}
  balance: {type: decimal, decimal_mark: ".", thousands_mark: ","}
  description: {type: text, required: false}
  account: text
