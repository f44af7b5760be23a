description: >-
  Stripe's itemised balance and payout reconciliation reports. Amounts are net of fees. These reports leave out the
  payouts themselves.
sources:
  - https://docs.stripe.com/reports/report-types/balance
  - https://stripe.com/docs/reports/balance
  - https://github.com/BananaAccounting/Universal/blob/HEAD/extensions/import/stripe/test/testcases/ch.banana.filter.import.stripe.balance_summary_format1_20231010.csv
parse:
  format: csv
  columns:
    id: balance_transaction_id
    date: created
    currency: currency
    amount: net
    description: description
    # These only tell this export from others.
    available: available_on
    category: reporting_category
fields:
  date: {type: date, format: "%Y-%m-%d %H:%M:%S"}
  amount: decimal
  currency: text
  description: {type: text, required: false}
  id: {type: text, pattern: '[^+]*'}  # a spreadsheet may have made it 4.3E+18
set:
  account: concat('Stripe ', upper(currency))  # each currency has its own balance
  currency: upper(currency)
