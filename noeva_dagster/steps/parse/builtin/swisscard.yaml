description: Swisscard, credit cards, in English (Switzerland).
sources:
  - https://github.com/tarioch/beancounttools/blob/HEAD/src/tariochbctools/importers/swisscard/importer.py
  - https://github.com/bank2ynab/bank2ynab/blob/HEAD/bank2ynab/data/bank2ynab.conf
parse:
  format: csv
  columns:
    date: Transaction date
    description: Description
    currency: Currency
    amount: Amount
    status: Status
    # These only tell this export from others.
    category: Registered Category
fields:
  date: {type: date, format: "%d.%m.%Y"}
  amount: {type: decimal, decimal_mark: ".", thousands_mark: "'"}
  currency: text
  description: {type: text, required: false}
  status: {type: text, one_of: [Posted, Pending]}
set:
  amount: 0 - amount  # purchases are positive in the file
  status: if(status == 'Pending', 'pending', 'booked')
