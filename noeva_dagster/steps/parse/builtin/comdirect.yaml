description: comdirect, current and savings accounts (Germany). Holds have no date yet, and are left out.
sources:
  - https://github.com/sepp87/Bank-2-Budget/blob/HEAD/src/main/java/io/ost/finance/parser/ComdirectParser.java
  - https://github.com/leolabs/you-need-a-parser/blob/HEAD/packages/ynap-parsers/src/de/comdirect/comdirect.spec.ts
parse:
  format: csv
  columns:
    date: Buchungstag
    description: Buchungstext
    amount: Umsatz in EUR
    # These only tell this export from others.
    value_date: Wertstellung (Valuta)
  encoding: cp1252
  preamble: {account: '^"?Umsätze ([^";]+)'}
  constants: {currency: EUR}
  skip:
    - {line: '^"?(Alter|Neuer) Kontostand'}
    - {line: '^"?Umsätze '}
    - {column: date, matches: ^offen$}
fields:
  date: date
  amount: {type: decimal, decimal_mark: ",", thousands_mark: "."}
  description: {type: text, required: false}
