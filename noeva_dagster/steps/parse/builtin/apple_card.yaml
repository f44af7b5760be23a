description: Apple Card (United States).
sources:
  - https://github.com/lrausch23/Investor/blob/HEAD/src/investor/expenses/importers/apple_card_csv.py
  - https://github.com/steveriggins/face/blob/HEAD/README.md
parse:
  format: csv
  columns:
    date: Clearing Date
    description: Description
    counterparty: Merchant
    amount: Amount (USD)
    # These only tell this export from others.
    purchased: Transaction Date
  constants: {currency: USD}
fields:
  date: {type: date, format: "%m/%d/%Y"}
  amount: {type: decimal, decimal_mark: ".", thousands_mark: ","}
  description: {type: text, required: false}
  counterparty: {type: text, required: false}
set:
  amount: 0 - amount  # purchases are positive in the file
