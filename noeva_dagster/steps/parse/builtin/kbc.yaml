description: KBC, current accounts, in Dutch (Belgium).
sources:
  - https://github.com/bank2ynab/bank2ynab/blob/HEAD/test/test-data/export_BE11123456789012_20180304_1422.csv
  - https://github.com/wimverstuyf/php-belgianbankstatement-parser/blob/HEAD/tests/Samples/sample4_kbc.csv
parse:
  format: csv
  columns:
    account: Rekeningnummer
    currency: Munt
    date: Datum
    description: Omschrijving
    amount: Bedrag
    balance: Saldo
    counterparty_account: rekeningnummer tegenpartij
    counterparty: Naam tegenpartij
    reference: gestructureerde mededeling
    message: Vrije mededeling
    # These only tell this export from others.
    statement: Afschriftnummer
fields:
  date: {type: date, format: "%d/%m/%Y"}
  amount: {type: decimal, decimal_mark: ",", thousands_mark: "."}
  currency: text
  balance: {type: decimal, decimal_mark: ",", thousands_mark: "."}
  description: {type: text, required: false}
  message: {type: text, required: false}
  counterparty: {type: text, required: false}
  counterparty_account: {type: text, required: false}
  reference: {type: text, required: false}
  account: text
set:
  description: trim(concat(description, ' ', message))
