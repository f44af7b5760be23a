description: Citi, credit cards (United States).
sources:
  - https://github.com/ekukulski/eFinance/blob/HEAD/Importing/CitiMastercardImporter.cs
  - https://github.com/firefly-iii/import-configurations/blob/HEAD/us/citi/default.json
parse:
  format: csv
  columns:
    status: Status
    date: Date
    description: Description
    charged: Debit
    repaid: Credit
  constants: {currency: USD}
fields:
  date: {type: date, format: "%m/%d/%Y"}
  # The file signs both columns by what is owed, so this reads the change in the debt, and `set` turns it.
  amount: {type: decimal, decimal_mark: ".", thousands_mark: ",", debit: repaid, debit_signed: true, credit: charged}
  description: {type: text, required: false}
  status: {type: text, one_of: [Cleared, Pending]}
set:
  amount: 0 - amount
  status: if(status == 'Pending', 'pending', 'booked')
