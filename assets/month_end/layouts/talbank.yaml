description: The account and both balances stand on lines of their own.
parse:
  format: csv
  columns: {date: Buchungstag, description: Verwendungszweck, amount: Betrag}
  facts: {account: '^Konto;(.+)', opening: '^Anfangssaldo;(.+)', closing: '^Endsaldo;(.+)'}
  constants: {currency: EUR}
fields:
  date: date
  description: text
  amount: &euros {type: decimal, decimal_mark: ",", thousands_mark: "."}
  opening: *euros
  closing: *euros
