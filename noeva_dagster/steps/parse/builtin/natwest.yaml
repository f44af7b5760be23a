description: NatWest, Royal Bank of Scotland and Ulster Bank, current and savings accounts. The file names no currency.
sources:
  - https://github.com/Joshibbotson/bank-statement-parse/blob/HEAD/src/types/NatwestStatement.ts
  - https://github.com/bank2ynab/bank2ynab/blob/HEAD/bank2ynab/data/bank2ynab.conf
parse:
  format: csv
  columns:
    date: Date
    description: Description
    amount: Value
    balance: Balance
    account: Account Number
    # These only tell this export from others.
    account_name: Account Name
fields:
  date: {type: date, format: ["%d %b %Y", "%d/%m/%Y"]}
  amount: {type: decimal, decimal_mark: ".", thousands_mark: ","}
  balance: {type: decimal, decimal_mark: ".", thousands_mark: ","}
  description: {type: text, required: false}
  # A card's export has the same header with the opposite sign. Its masked number does not pass.
  account: {type: text, pattern: "'?(\\d{6}-)?\\d{8}"}
set:
  account: extract(account, '[0-9-]+')  # older files put an apostrophe before it
