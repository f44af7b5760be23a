description: Stripe's export of all balance transactions, payouts included. Amounts are net of fees.
sources:
  - https://docs.stripe.com/api/balance_transactions/object
  - https://github.com/BananaAccounting/Universal/blob/HEAD/extensions/import/stripe/test/testcases/ch.banana.filter.import.stripe.balance_history_20231004.csv
parse:
  format: csv
  columns:
    id: id
    reference: Source
    amount: Net
    currency: Currency
    date: Created (UTC)
    description: Description
    # These only tell this export from others.
    available: Available On (UTC)
fields:
  date: {type: date, format: "%Y-%m-%d %H:%M"}
  amount: decimal
  currency: text
  description: {type: text, required: false}
  reference: {type: text, required: false}
  id: {type: text, pattern: '[^+]*'}  # a spreadsheet may have made it 4.3E+18
set:
  account: concat('Stripe ', upper(currency))  # each currency has its own balance
  currency: upper(currency)
