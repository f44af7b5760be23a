description: Crédit Agricole, one current account per file (France).
sources:
  - https://github.com/jbleduigou/budgetcategorizer/blob/HEAD/parser/parser_test.go
  - https://github.com/Mart95Dev/track-my-cash/blob/HEAD/src/lib/parsers/credit-agricole.ts
parse:
  format: csv
  columns:
    date: Date
    description: Libellé
    out: Débit euros
    in: Crédit euros
  encoding: cp1252
  constants: {currency: EUR}
fields:
  date: {type: date, format: "%d/%m/%Y"}
  amount: {type: decimal, decimal_mark: ",", thousands_mark: " ", debit: out, credit: in}
  description: {type: text, required: false}
