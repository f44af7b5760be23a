description: Revolut Business, statements with the column Total amount, which includes the fees.
sources:
  - https://github.com/BananaAccounting/Universal/blob/HEAD/extensions/import/revolut/test/testcases/ch.banana.revolut.transactions.business3_20251016.csv
  - https://github.com/kledghq/kledg/blob/HEAD/lib/banking/import/presets.ts
  - https://github.com/miguel-vila/revolut-usd-to-gbp-equiv/blob/HEAD/README.md
parse:
  format: csv
  columns:
    started: Date started (UTC)
    date: Date completed (UTC)
    id: ID
    status: State
    description: Description
    reference: Reference
    currency: Payment currency
    amount: Total amount
    balance: Balance
    account: Account
  skip: [{column: status, matches: ^(REVERTED|DECLINED|FAILED)$}]
fields:
  date: {type: date, required: false}
  started: date
  amount: decimal
  currency: text
  balance: {type: decimal, required: false}
  description: {type: text, required: false}
  reference: {type: text, required: false}
  id: {type: text, pattern: '[^+]*'}  # a spreadsheet may have made it 4.3E+18
  account: text
  status: {type: text, one_of: [COMPLETED, PENDING]}
set:
  date: coalesce(date, started)  # a hold is not completed yet
  account: concat('Revolut ', account)
  status: if(status == 'PENDING', 'pending', 'booked')
