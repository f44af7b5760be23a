description: Newest first, with a running balance. The account is only in the file's name.
match: 'harbour-(?P<account>\d+)'
parse:
  format: csv
  columns: {date: Date, description: Details, out: Paid out, in: Paid in, balance: Balance}
  constants: {currency: GBP}
fields:
  date: {type: date, format: "%d/%m/%Y"}
  description: text
  amount: {type: decimal, debit: out, credit: in}
  balance: decimal
