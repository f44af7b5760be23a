description: Swedbank and the savings banks, personal accounts (Sweden).
sources:
  - https://github.com/leolabs/you-need-a-parser/blob/HEAD/packages/ynap-parsers/src/se/sparbanken-tanum/2019/test-data/Transaktioner_2019-10-12_14-57-29.csv
  - https://github.com/erp-mafia/accounted/blob/HEAD/lib/import/bank-file/formats/swedbank.ts
  - https://github.com/bank2ynab/bank2ynab/blob/HEAD/bank2ynab/data/bank2ynab.conf
parse:
  format: csv
  columns:
    account: Kontonummer
    currency: Valuta
    date: Bokföringsdag
    reference: Referens
    description: Beskrivning
    amount: Belopp
    balance: Bokfört saldo
    # These only tell this export from others.
    branch: Clearingnummer
  encoding: cp1252
fields:
  date: date
  amount: {type: decimal, decimal_mark: "."}
  currency: text
  balance: {type: decimal, decimal_mark: "."}
  description: {type: text, required: false}
  reference: {type: text, required: false}
  account: text
set:
  description: if(reference == description, description, trim(concat(description, ' ', reference)))
