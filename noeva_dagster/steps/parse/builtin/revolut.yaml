description: Revolut, personal accounts, in English. Fees are taken off the amounts.
sources:
  - https://github.com/cpg314/beancount-ch/blob/HEAD/src/revolut.rs
  - https://github.com/tarioch/beancounttools/blob/HEAD/src/tariochbctools/importers/revolut/importer.py
parse:
  format: csv
  columns:
    account: Product
    started: Started Date
    date: Completed Date
    description: Description
    amount: Amount
    fee: Fee
    currency: Currency
    status: State
    balance: Balance
  skip: [{column: status, matches: ^(REVERTED|DECLINED|FAILED)$}]
fields:
  date: {type: date, format: "%Y-%m-%d %H:%M:%S", required: false}
  started: {type: date, format: "%Y-%m-%d %H:%M:%S"}
  amount: decimal
  fee: decimal
  currency: text
  balance: {type: decimal, required: false}
  description: {type: text, required: false}
  account: text
  status: {type: text, one_of: [COMPLETED, PENDING]}
set:
  date: coalesce(date, started)  # a hold is not completed yet
  amount: amount - fee
  account: concat('Revolut ', account, ' ', currency)  # each product and currency has its own balance
  status: if(status == 'PENDING', 'pending', 'booked')
